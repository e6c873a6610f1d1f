"""The real executable and the real ssh, against the simulator's process hosts."""

import base64
import shlex
import shutil
import socket
import subprocess

import psutil
import pytest

from support.executable import EXECUTABLE, Tpuctl
from support.waiting import eventually
from tpuctl import Client, Settings, errors
from tpuctl.sim import latencies

pytestmark = pytest.mark.slow

UP = ("up", "-n", "bert", "--zone", "us-central1-a", "--spot", "--tpu-only")
SLICE = ("--size", "v5p-16")
WORKERS = range(2)


@pytest.fixture(scope="module")
def tpuctl(tmp_path_factory):
    with Tpuctl(tmp_path_factory.mktemp("hosts")) as user:
        user.environment["TPUCTL_SIM"] = "1"
        instant = dict.fromkeys(latencies.DEFAULTS, 0.0) | {"ssh.keys": 0.3, "capacity.retry": 1}
        user("sim", "start", *(f"--latency={name}={time}" for name, time in instant.items()))
        user(*UP, *SLICE)
        yield user


@pytest.fixture
def client(tpuctl):
    return Client(settings=Settings(tpuctl.environment, tpuctl.cwd))


@pytest.fixture
def terminal(tpuctl, tmp_path_factory):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    server = tmp_path_factory.mktemp("tmux") / "s"

    def tmux(*words):
        command = ["tmux", "-S", server, "-f", "/dev/null", *words]
        options = {"env": tpuctl.environment, "cwd": tpuctl.cwd, "text": True}
        return subprocess.check_output(command, **options)

    def press(*keys, until):
        tmux("send-keys", *keys)
        eventually(lambda: until in tmux("capture-pane", "-p", "-J"))

    tmux("new-session", "-d", "-x", "200", "-y", "100", "bash --norc")
    yield press
    tmux("kill-server")


def work(tpuctl, worker):
    return tpuctl.host_folder(worker) / "home/tpuctl/work"


def sleepers(tpuctl):
    return [p for p in tpuctl.host_processes() if p.info["cmdline"] == ["sleep", "601"]]


def test_exec_marks_every_line_and_passes_on_a_failure(tpuctl):
    script = 'printf "a\\377\\nin $PWD"; echo oh >&2; exit $((TPUCTL_WORKER_ID * 3))'

    done = tpuctl("exec", "--shell", "--", script, exit_code=3)

    assert sorted((done.folder / "stdout").read_bytes().splitlines()) == [
        b"[worker %d] %s" % (worker, line)
        for worker in WORKERS
        for line in (b"a\xff", f"in {work(tpuctl, worker)}".encode())
    ]
    assert "[worker 1] oh\n" in done.stderr and "Exit code 3 on worker 1." in done.stderr
    assert "Warning" not in done.stderr


def test_a_known_slice_costs_one_call_to_the_tpu_api_and_json_loses_no_byte(tpuctl, client):
    client.cluster("bert").exec("true")
    before = tpuctl.simulator.calls()

    result = tpuctl("exec", "--worker", "1", "--json", "--", "printf", r"\377%s", "--sim").json

    (host,) = result["hosts"]
    assert (result["exit_code"], host["worker"], host["error"]) == (0, 1, None)
    assert base64.b64decode(host["stdout_base64"]) == b"\xff--sim"
    grown = {
        call for call, count in tpuctl.simulator.calls().items() if count > before.get(call, 0)
    }
    assert {call for call in grown if not call.startswith(("objects", "buckets"))} == {"nodes.get"}


def test_cp_goes_to_every_worker_and_comes_back_apart(tpuctl):
    (tpuctl.cwd / "src").mkdir()
    (tpuctl.cwd / "src/a").write_text("a")

    assert "1 file (1 B) to 2 hosts" in tpuctl("cp", "src", ":").stderr
    (work(tpuctl, 0) / "src/a").unlink()
    result = tpuctl("cp", "--worker", "all", "--json", ":src/a", "back", exit_code=1).json

    assert [bool(host["error"]) for host in result["hosts"]] == [True, False]
    assert (tpuctl.cwd / "back/worker-1/a").read_text() == "a"


def test_a_laptop_that_dies_leaves_nothing_running(tpuctl):
    command = tpuctl.start("exec", "--", "sleep", "601")
    command.until(lambda: len(sleepers(tpuctl)) == len(WORKERS))

    command.process.kill()

    eventually(lambda: not sleepers(tpuctl))


def test_on_a_terminal_a_login_lands_in_work_and_ctrl_c_reaches_the_hosts(tpuctl, terminal):
    program = shlex.quote(str(EXECUTABLE))

    terminal(f"{program} ssh --worker 1; echo left $?", "Enter", until="tpuctl saves ~/work")
    terminal("echo $USER in $PWD", "Enter", until=f"tpuctl in {work(tpuctl, 1)}")
    terminal("exit 5", "Enter", until="left 5")

    line = f"PS1='ended $? '; {program} exec --shell -- 'echo up; sleep 601'"
    terminal(line, "Enter", until="[worker 1] up")
    eventually(lambda: len(sleepers(tpuctl)) == len(WORKERS))
    terminal("C-c", until="ended 130")
    assert sleepers(tpuctl) == []


def test_forward_binds_loopback_only_and_explains_a_taken_port(tpuctl, client):
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = server.getsockname()[1]
        with pytest.raises(errors.BadInput, match="in use"), client.cluster("bert").forward(remote):
            pass
        command = tpuctl.start("forward", f"0:{remote}", "--json")
        command.until_printed("Press Ctrl-C")
        (port,) = command.json["ports"]
        with socket.create_connection(("127.0.0.1", port["local"])) as near:
            near.sendall(b"!")
            with server.accept()[0] as far:
                assert far.recv(1) == b"!"
        sockets = psutil.Process(command.process.pid).net_connections()
        command.interrupt()
        command.finish(130)

    assert [s.laddr for s in sockets if s.status == "LISTEN"] == [("127.0.0.1", port["local"])]


def test_a_new_key_and_a_repaired_host_get_in_but_an_impostor_does_not(tpuctl, client):
    (node,) = (node["name"].rpartition("/")[2] for node in tpuctl.simulator.state()["nodes"])
    client.cluster("bert").exec("true")
    (tpuctl.home / "tpuctl/ssh/id_ed25519").unlink()
    tpuctl.simulator.change_host_key(node, 0)
    tpuctl.simulator.change_host_key(node, 1, publish=False)

    done = tpuctl("exec", "--", "echo", "in", exit_code=1)

    assert done.stdout == "[worker 0] in\n" and "Refused to log in to worker 1" in done.stderr
    assert "Failed this way on worker 1." in done.stderr
    tpuctl.simulator.change_host_key(node, 1)


def test_an_editors_config_outlasts_the_slice(tpuctl, client):
    config = tpuctl.cwd / "config"
    config.write_text(tpuctl("ssh", "--config").stdout)
    bare = {name: value for name, value in tpuctl.environment.items() if "TPUCTL" not in name}

    def editor():
        command = ["ssh", "-F", config, "tpuctl.bert.1", "echo $HOME"]
        return subprocess.run(command, env=bare, input="", capture_output=True, text=True)

    old = work(tpuctl, 1).parent
    assert editor().stdout == f"{old}\n"
    tpuctl.simulator.preempt(client.cluster("bert").status().tpu.name)
    eventually(lambda: tpuctl.simulator.state()["nodes"][0]["state"] == "PREEMPTED")
    with pytest.raises(errors.NoCluster, match="as PREEMPTED"):
        client.cluster("bert").exec("true")
    tpuctl(*UP, *SLICE)

    assert editor().stdout == f"{work(tpuctl, 1).parent}\n" != f"{old}\n"


def test_a_private_group_with_os_login_is_reached_through_iap(tpuctl, client):
    private = ("--api", "compute", "--internal-ips", "--metadata", "enable-oslogin=TRUE")
    tpuctl(*UP, *SLICE, *private, "--pip-index-url", "http://127.0.0.1:9", "-n", "private")

    everywhere = client.cluster("private").exec("echo $USER", shell=True)
    one = tpuctl("ssh", "-n", "private", "--worker", "1", "--", "printf", "%s|", "a b", "$x")

    assert [host.stdout for host in everywhere.hosts] == [b"you_example_com\n"] * len(WORKERS)
    assert one.stdout == "a b|$x|"
