"""What Docker or systemd starts for a job ends with the job. Nothing else does."""

import pytest

from support.process_cluster import until

pytestmark = pytest.mark.slow

OPTIONS = (
    "--network host --device /dev/accel0 -v /tmp:/tmp -v /home:/home -e TPUCTL_CHECKPOINT_DIR "
    "-v /usr:/usr:ro -v /lib:/lib:ro -v /lib64:/lib64:ro -v /opt:/opt:ro"
)
HOLD = """
    import os, pathlib, signal, sys, time

    def save(*_):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("a second SIGTERM"))
        time.sleep(0.5)
        pathlib.Path("/tmp/saved").touch()
        print("saved", flush=True)
        sys.exit(143)

    signal.signal(signal.SIGTERM, save)
    tpu = open("/dev/accel0")
    pathlib.Path("/tmp/holding").touch()
    while not os.path.exists("/tmp/go"):
        time.sleep(0.1)
    sys.exit(7)
"""
PROGRAM = "python3 $PWD/hold.py"


@pytest.fixture
def host(tpuctl):
    host = tpuctl.up()
    host.run("systemctl start docker; tar -C /bin -c busybox | docker import - box")
    return host


def start(tpuctl, host, command, **keys):
    host.run("rm -f /tmp/holding /tmp/saved")
    run = tpuctl.start("run", tpuctl.job(command, {"hold.py": HOLD}, **keys))
    run.until(lambda: host.passes("test -e /tmp/holding"))
    return run


def cancel(tpuctl, run):
    tpuctl("cancel")
    run.process.wait(120)


def running(host):
    return sorted(host.run("docker ps --format '{{.Names}}'").split())


def test_a_cancel_lets_the_program_save_and_ends_it_however_it_was_started(tpuctl, host):
    for command in (
        f"docker run --rm {OPTIONS} box {PROGRAM}",
        f"sudo docker run -d --restart always {OPTIONS} box {PROGRAM}; sleep 1000",
        f"sudo systemd-run {PROGRAM}; sleep 1000",
    ):
        cancel(tpuctl, start(tpuctl, host, command))

        assert host.passes("test -e /tmp/saved"), command
        assert not host.passes("pgrep -f 'hold[.]py'"), command
        assert running(host) == [], command


def test_containers_of_the_setup_of_a_login_and_of_google_outlive_the_job(tpuctl, host):
    idle = "--network none box /busybox sleep 1000"
    # It ends if one of its children, which are younger than the job, is taken for the job's.
    loop = "/busybox sh -c 'while /busybox sleep 2; do :; done'"
    setup = f"docker run -d --name setup {OPTIONS} box {loop}"
    run = start(tpuctl, host, f"docker exec setup {PROGRAM}", setup=setup)
    host.run(f"docker run -d --name healthagent {idle}")
    tpuctl("exec", "--shell", "--", f"docker run -d --name by-hand {idle}")

    cancel(tpuctl, run)

    assert "saved" in run.stdout
    assert not host.passes("pgrep -f 'hold[.]py'")
    assert running(host) == ["by-hand", "healthagent", "setup"]


def test_a_container_that_the_job_waits_for_ends_although_somebody_is_logged_in(tpuctl, host):
    tpuctl.start("exec", "--shell", "--", "echo here; sleep 1000").until_printed("here")

    cancel(tpuctl, start(tpuctl, host, f"sudo docker run --rm {OPTIONS} box {PROGRAM}"))

    assert host.passes("test -e /tmp/saved")
    assert running(host) == []


def test_a_run_waits_for_a_detached_container_and_gets_its_code(tpuctl, host):
    run = start(tpuctl, host, f"docker run -d --rm {OPTIONS} box {PROGRAM}")
    run.until_printed("waiting for background processes")

    host.run("touch /tmp/go")

    run.finish(exit_code=7)


def test_an_agent_that_was_killed_ends_the_container_of_its_last_attempt(tpuctl, host):
    first = f'[ "$TPUCTL_ATTEMPT" != 1 ] || docker run --rm {OPTIONS} box {PROGRAM}'
    run = start(tpuctl, host, first)

    host.run("systemctl kill --signal=KILL --kill-who=main tpuctl-agent")

    run.finish()
    until(lambda: running(host) == [])
