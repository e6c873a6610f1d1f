import http.client
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.waiting import eventually
from tpuctl.errors import BadInput, TpuctlError
from tpuctl.sim.daemon import control
from tpuctl.sim.daemon.admin_api import IDLE_SECONDS, Lifetime
from tpuctl.sim.hosts.process_tree import is_alive
from tpuctl.sim.simulator import Simulator
from tpuctl.sim.wire import Request

NODES = "/v2/projects/{}/locations/us-central1-f/nodes"
SCRIPT = 'sleep 600 & echo $! >> "$TPUCTL_ROOT/pids"'


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "sim"
    control.stop(tmp_path / "sim")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sim")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "mine")
        patch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", "mine")
        connection = start(folder)
    yield connection
    control.stop(folder)


def start(folder, **options):
    return control.start(folder, **{"parent": os.getpid()} | options)


def call(connection, method, target, body=None):
    link = http.client.HTTPConnection(connection.url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {connection.token}", "Content-Type": "application/json"}
    link.request(method, target, body and json.dumps(body), headers)
    status = link.getresponse().status
    link.close()
    return status


def create_node(connection):
    """Return the file in which its host lists a process at each boot."""
    start(connection.hosts_folder.parent, latencies={"nodes.create": 0})
    node = {
        "acceleratorType": "v2-8",
        "runtimeVersion": "tpu-ubuntu2204-base",
        "schedulingConfig": {"preemptible": True},
        "metadata": {"startup-script": SCRIPT},
    }
    assert call(connection, "POST", NODES.format(connection.project) + "?nodeId=bert", node) == 200
    return eventually(lambda: next(connection.hosts_folder.glob("*/pids"), None))


def process_of_boot(pids, number):
    eventually(lambda: pids.read_text().count("\n") >= number)
    return psutil.Process(int(pids.read_text().split()[number - 1]))


def test_a_running_simulator_is_found_and_reused(running):
    folder = running.hosts_folder.parent

    assert control.find(folder) == start(folder) == running
    assert running.environment["CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"].startswith(running.url)
    assert os.getsid(running.pid) == running.pid


def test_the_token_is_private_and_the_users_credentials_stay_out(running):
    state = running.hosts_folder.parent / control.STATE_FILE

    assert state.stat().st_mode & 0o777 == 0o600
    assert running.token not in repr(running)
    assert "mine" not in psutil.Process(running.pid).environ().values()


def test_faults_are_injected_counted_and_cleared(running):
    nodes = NODES.format(running.project)
    running.inject(kind="error", call="nodes.list", status=500, times=None)

    assert call(running, "GET", nodes) == 500
    assert [(fault["kind"], fault["fired"]) for fault in running.faults()] == [("error", 1)]

    running.clear_faults()

    assert (running.faults(), call(running, "GET", nodes)) == ([], 200)
    assert running.calls()["nodes.list"] == 2


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        (lambda sim: sim.inject(kind="meteor"), "stockout"),
        (lambda sim: sim.inject(kind="error", tims=2), "times"),
        (lambda sim: sim.preempt("nobody"), "no node, instance or group named nobody"),
        (lambda sim: sim.reboot("nobody", 0), "no node, instance or group named nobody"),
    ],
)
def test_a_mistake_is_bad_input_with_a_hint(running, mistake, hint):
    with pytest.raises(BadInput, match=hint):
        mistake(running)


@pytest.mark.slow
def test_a_node_is_played_rebooted_and_preempted(running):
    pids = create_node(running)
    first = process_of_boot(pids, 1)
    eventually(lambda: running.state()["nodes"][0]["state"] == "READY")

    running.reboot("bert", 0)
    second = process_of_boot(pids, 2)
    assert not is_alive(first)

    running.preempt("bert")
    eventually(lambda: running.state()["nodes"][0]["state"] == "PREEMPTED")
    assert eventually(lambda: not is_alive(second))
    assert running.history()[0]["call"] == "nodes.create"

    running.vanish("bert")
    assert running.state()["nodes"] == []


def test_a_bad_latency_lists_the_good_ones_and_starts_nothing(folder):
    with pytest.raises(BadInput, match=r"nodes\.create, nodes\.delete"):
        start(folder, latencies={"node.create": 1})

    assert not folder.exists()


def test_nothing_is_found_or_stopped_where_nothing_ran(folder):
    assert (control.find(folder), control.stop(folder), folder.exists()) == (None, False, False)


def test_a_recycled_pid_is_never_signalled(folder):
    folder.mkdir()
    (folder / "daemon.lock").touch()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        (folder / control.STATE_FILE).write_text(json.dumps({"pid": stranger.pid}))

        assert (control.find(folder), control.stop(folder)) == (None, False)

    assert stranger.returncode == 0


def test_importing_control_loads_only_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); import tpuctl.sim.daemon.control; "
        "print(*{name.split('.')[0] for name in sys.modules.keys() - before} "
        "- sys.stdlib_module_names)"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "tpuctl\n"


@pytest.mark.slow
def test_racing_starts_give_one_simulator(folder):
    with ThreadPoolExecutor(4) as pool:
        connections = list(pool.map(start, [folder] * 4))

    assert len({connection.pid for connection in connections}) == 1


@pytest.mark.slow
def test_stop_returns_when_everything_is_gone(folder):
    connection = start(folder)
    daemon = psutil.Process(connection.pid)
    job = process_of_boot(create_node(connection), 1)

    assert control.stop(folder)

    assert not is_alive(job)
    assert list(connection.hosts_folder.iterdir()) == []
    assert eventually(lambda: not is_alive(daemon))
    with pytest.raises(TpuctlError, match="tpuctl sim start"):
        connection.state()


@pytest.mark.slow
def test_a_start_after_a_kill_begins_afresh(folder):
    old = start(folder)
    job = process_of_boot(create_node(old), 1)
    psutil.Process(old.pid).kill()
    eventually(lambda: control.find(folder) is None)

    new = start(folder)

    assert new.token != old.token
    assert not is_alive(job)
    assert list(new.hosts_folder.iterdir()) == []


@pytest.mark.slow
def test_it_exits_with_its_parent(folder):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as parent:
        daemon = psutil.Process(start(folder, parent=parent.pid).pid)

    assert eventually(lambda: not is_alive(daemon))
    with pytest.raises(TpuctlError, match=f"process {parent.pid}, is not running"):
        start(folder, parent=parent.pid)


class Idler:
    """A transient daemon's lifetime, on a clock that the test moves."""

    def __init__(self):
        self.now = 0
        self.simulator = Simulator()
        self.lifetime = Lifetime(transient=True, clock=lambda: self.now)

    def request(self, method, body=b""):
        target = f"/storage/v1/b?project={self.simulator.project}"
        headers = {"authorization": f"Bearer {self.simulator.token}"}
        assert self.simulator.handle(Request(method, target, headers, body)).status == 200

    def survives(self, seconds):
        self.lifetime.continues(self.simulator)
        self.now += seconds
        return self.lifetime.continues(self.simulator)


def test_a_transient_simulator_exits_once_empty_and_unused():
    idler = Idler()
    assert idler.survives(IDLE_SECONDS - 1)
    idler.request("GET")
    assert idler.survives(IDLE_SECONDS - 1)

    assert not idler.survives(1)
    assert not idler.lifetime.renew()


def test_a_transient_simulator_stays_while_it_holds_something():
    idler = Idler()
    idler.request("POST", b'{"name": "kept"}')

    assert idler.survives(10 * IDLE_SECONDS)


def test_asking_for_a_lasting_simulator_keeps_a_transient_one():
    idler = Idler()
    idler.lifetime.renew(for_good=True)

    assert idler.survives(10 * IDLE_SECONDS)
