import json
import subprocess
import sys

import psutil
import pytest

from support.waiting import eventually
from tpuctl.errors import TpuctlError
from tpuctl.sim.hosts import disk, memory
from tpuctl.sim.hosts.process import ProcessHosts
from tpuctl.sim.hosts.process_tree import is_alive


@pytest.mark.slow
def test_the_startup_script_runs_at_each_boot_on_the_same_disk(hosts, boot):
    machine = boot("echo once >> var/lib/boots; echo hello; echo oops >&2; exit 3")
    assert machine.booted() == ["hello", "oops", "startup-script exit status 3"]

    hosts.halt(machine.guest, wipe=False)
    hosts.boot(machine.guest)
    machine.booted(times=2)

    assert machine.lines("var/lib/boots") == ["once", "once"]


@pytest.mark.slow
def test_a_host_has_its_own_devices_and_metadata_server(boot):
    machine = boot(
        'exec 3<>"/dev/tcp/${GCE_METADATA_HOST/://}"\n'
        r"printf 'GET /id HTTP/1.0\r\nHost: %s\r\n\r\n' $GCE_METADATA_HOST >&3;"
        "tail -n 1 <&3; echo",
        chips=2,
    )

    assert machine.booted()[0] == "host-0 /id"
    assert sorted(path.name for path in machine.root.glob("dev/*")) == ["accel0", "accel1"]


def test_a_host_sees_only_allowed_variables(boot, monkeypatch):
    secrets = ("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_AUTH_ACCESS_TOKEN", "HF_TOKEN")
    for name in (*secrets, "PIP_TRUSTED_HOST"):
        monkeypatch.setenv(name, "mine")
    monkeypatch.setenv("no_proxy", "intranet")

    machine = boot("python3 -I -S -c 'import json, os; print(json.dumps(dict(os.environ)))'")
    seen = json.loads(machine.booted()[0])

    assert [name for name in seen if seen[name] == "mine"] == ["PIP_TRUSTED_HOST"]
    assert seen["no_proxy"] == "127.0.0.1,localhost,intranet"
    assert seen["STORAGE_EMULATOR_HOST"].startswith("http://127.0.0.1:")
    assert seen["HOME"] == f"{machine.root}/home"
    assert (machine.root / "tmp").samefile(seen["TMPDIR"])
    assert (seen["TPUCTL_REHEARSAL"], seen["JAX_PLATFORMS"]) == ("1", "cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="the short name is in /proc")
def test_multiprocessing_can_listen_however_long_the_hosts_path_is(boot):
    program = "from multiprocessing.connection import Listener; Listener().close()"

    machine = boot(f"python3 -I -S -c '{program}'", name="long" * 25)

    assert machine.booted() == ["startup-script exit status 0"]


def test_halt_kills_the_whole_tree_and_nothing_else(hosts, boot, escapees):
    doomed, neighbour = boot(escapees), boot(escapees)
    victims, bystanders = doomed.processes("pids", 3), neighbour.processes("pids", 3)

    hosts.halt(doomed.guest, wipe=True)
    hosts.halt(doomed.guest, wipe=True)

    assert not any(map(is_alive, victims))
    assert all(map(is_alive, bystanders))
    assert list(hosts.folder.iterdir()) == [neighbour.root]


@pytest.mark.slow
def test_no_process_sees_the_power_cut_coming(hosts, boot):
    machine = boot("trap 'touch warned' TERM EXIT; sleep 600 & echo $! > pids; wait; touch warned")
    machine.processes("pids", 1)

    hosts.halt(machine.guest, wipe=False)

    assert not (machine.root / "warned").exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can adopt orphans")
def test_halt_finds_orphans_that_have_cleared_their_environment(hosts, boot, escapees):
    machine = boot(f'env -i PATH="$PATH" {escapees}')
    victims = machine.processes("pids", 3)

    hosts.halt(machine.guest, wipe=True)

    assert not any(map(is_alive, victims))


@pytest.mark.slow
def test_halt_works_after_the_first_process_was_killed(hosts, boot, escapees):
    machine = boot(f"echo $PPID > init\n{escapees}")
    with subprocess.Popen(["cat"], cwd=machine.root, stdin=subprocess.PIPE) as visitor:
        victims = machine.processes("pids", 3)
        machine.processes("init", 1)[0].kill()

        hosts.halt(machine.guest, wipe=True)

        assert not any(map(is_alive, victims))
        assert visitor.poll() is None


@pytest.mark.slow
def test_close_leaves_no_process_and_no_folder(hosts, boot):
    running = boot("mkdir -p opt/a/b; chmod 500 opt/a; sleep 600 & echo $! > pids")
    halted = boot("")
    [process] = running.processes("pids", 1)
    hosts.halt(halted.guest, wipe=False)

    hosts.close()
    hosts.boot(halted.guest)

    assert not is_alive(process)
    assert list(hosts.folder.iterdir()) == []


@pytest.mark.slow
def test_hosts_die_with_a_killed_simulator(tmp_path, escapees):
    program = """
import pathlib, sys
from tpuctl.sim.guest import Guest
from tpuctl.sim.hosts.process import ProcessHosts
hosts = ProcessHosts(pathlib.Path(sys.argv[1]))
hosts.boot(Guest("host", "node", 0, 4, {"startup-script": sys.argv[2]}, print, {}))
sys.stdin.read()
"""
    pids = tmp_path / "host/pids"
    command = [sys.executable, "-c", program, tmp_path, escapees]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as simulator:
        eventually(lambda: pids.exists() and pids.read_text().count("\n") == 3)
        victims = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
        simulator.kill()

    assert eventually(lambda: not pids.parent.exists())
    assert not any(map(is_alive, victims))


def test_a_start_sweeps_old_hosts_and_no_other_folder(tmp_path):
    disk.prepare(tmp_path / "old-host", chips=4, script="")
    (tmp_path / "photos").mkdir()

    hosts = ProcessHosts(tmp_path)
    left = [path.name for path in tmp_path.iterdir()]
    hosts.close()

    assert left == ["photos"]


def test_a_folder_in_use_is_not_swept(hosts, boot):
    machine = boot("")

    with pytest.raises(TpuctlError, match="Another simulator"):
        disk.lock_folder(hosts.folder, timeout=0)

    assert machine.root.exists()


def test_a_slice_that_does_not_fit_is_refused_with_a_size_that_does(hosts, boot):
    assert hosts.memory_problem(5) is None
    assert "such as v2-32" in hosts.memory_problem(16)

    boot("", chips=0)
    assert hosts.memory_problem(5) is None

    tpu = boot("")
    assert "already running 1" in hosts.memory_problem(5)

    hosts.halt(tpu.guest, wipe=True)
    assert hosts.memory_problem(5) is None


def test_a_full_machine_asks_for_a_cluster_to_go():
    assert "down first" in memory.refusal(1, running=3, available=4 * memory.GB)


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/a/b", "a/memory.max"), ("4:memory:/a/b", "memory/a/memory.limit_in_bytes")],
)
def test_the_limit_of_an_enclosing_control_group_counts(tmp_path, membership, file):
    files = {"proc/self/cgroup": membership, f"sys/fs/cgroup/{file}": "1000\n"}
    for name, text in (files | {"sys/fs/cgroup/a/b/memory.max": "max\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert memory.limit(tmp_path) == 1000
