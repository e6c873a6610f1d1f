"""A cluster's life, on machines with real systemd, logind, sshd, sudo and apt."""

import pytest

from support.executable import EMPTY_CLOUD
from support.process_cluster import TWO_HOSTS, until

pytestmark = pytest.mark.slow

# It saves at the end of the step in which SIGTERM came, and needs its worker for that step.
TRAIN = """
    import multiprocessing, os, pathlib, signal, sys, time

    def load(requests):
        while True:
            requests.send(requests.recv())

    file = pathlib.Path(os.environ["TPUCTL_CHECKPOINT_DIR"], os.environ["TPUCTL_WORKER_ID"])
    if os.environ["TPUCTL_ATTEMPT"] != "1":
        print("resumed from", file.read_text() if file.exists() else "nothing")
        sys.exit()
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=load, args=[theirs], daemon=True).start()
    theirs.close()
    told = []
    signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    pathlib.Path("/tmp/training").touch()
    while not told:
        time.sleep(0.1)
    time.sleep(0.5)
    ours.send("the last step")
    file.write_text(ours.recv())
    sys.exit(143)
"""


def start_training(tpuctl, *hosts):
    run = tpuctl.start("run", tpuctl.job("python train.py | tee log", {"train.py": TRAIN}))
    run.until(lambda: all(host.passes("test -e /tmp/training") for host in hosts))
    return run


def test_up_run_exec_and_down(tpuctl):
    host = tpuctl.up()
    job = tpuctl.job("""
        echo "$(id -un) $(sudo -n id -un) ${TPUCTL_REHEARSAL-real}"
        /usr/bin/python3 -c 'import sys; print(*sys.version_info[:2])'
        touch /tmp/tpu_logs/mine
        echo result >"$TPUCTL_OUTPUT_DIR/result"
    """)

    assert tpuctl("run", job).stdout.endswith("tpuctl root real\n3 10\n")
    assert host.run("systemctl is-active tpuctl-agent") == "active\n"
    assert host.run("systemctl --failed --no-legend") == ""
    session = 'loginctl show-session "$XDG_SESSION_ID" --value -p Name -p Service'
    assert tpuctl("exec", "--", "bash", "-c", session).stdout.split() == ["tpuctl", "sshd"]
    tpuctl("fetch", "--to", "out")
    assert (tpuctl.cwd / "out/result").read_text() == "result\n"

    tpuctl("down", "--purge", "--yes")
    assert tpuctl.simulator.state() == EMPTY_CLOUD


def test_a_guest_cannot_change_the_real_kernel_or_leave_loopback(tpuctl):
    host = tpuctl.up()

    for path in ("/sys/kernel/mm", "/proc/sys/vm"):
        assert host.run(f"findmnt --noheadings -o OPTIONS --target {path}").startswith("ro,")
    assert host.run("cat /proc/net/route").count("\n") <= 1


def test_a_job_saves_when_its_host_reboots_and_resumes_afterwards(tpuctl):
    host = tpuctl.up()
    run = start_training(tpuctl, host)

    host.run("systemctl reboot", check=False)

    assert "resumed from the last step" in run.finish().stdout
    assert host.boots == 2


def test_a_job_runs_again_after_a_power_cut(tpuctl):
    run = start_training(tpuctl, tpuctl.up())

    tpuctl.simulator.reboot(tpuctl.node)

    assert "resumed from nothing" in run.finish().stdout


def test_every_host_saves_on_a_preemption_notice_and_the_controller_replaces_the_slice(tpuctl):
    tpuctl.up(size=TWO_HOSTS, controller=True)
    first = tpuctl.node
    tpuctl("run", "-d", tpuctl.job("python train.py", {"train.py": TRAIN}))
    until(lambda: all(tpuctl.host(n).passes("test -e /tmp/training") for n in (0, 1)))

    tpuctl.simulator.preempt(first, notice=15)
    until(lambda: tpuctl.objects("orders/000001/0002/verdict"))

    assert tpuctl.node != first
    for worker in (0, 1):
        assert "resumed from the last step" in tpuctl("logs", "--worker", worker).stdout
    assert tpuctl("exec", "--controller", "--", "hostname").stdout == "controller\n"
    tpuctl("down", "--purge", "--yes")
    assert tpuctl.simulator.state() == EMPTY_CLOUD


def test_a_login_holds_off_the_idle_limit_and_a_detached_tmux_does_not(tpuctl):
    host = tpuctl.up()
    stay = "tmux new -d; echo here; until test -e /tmp/leave; do sleep 1; done"
    login = tpuctl.start("exec", "--", "bash", "-c", stay)
    login.until_printed("here")

    tpuctl("extend", "--idle", "3s")
    host.run("sleep 10; touch /tmp/leave")

    login.finish()
    tpuctl.until_the_slice_is_gone()
