"""A host's disk fills up. It is a small tmpfs, in a mount namespace that only the simulator has."""

import subprocess

import pytest

from support.executable import EXECUTABLE
from support.process_cluster import ONE_HOST, ClusterUser, until, up

pytestmark = pytest.mark.slow

FILL = "cat /dev/zero >~/.filler || true\n"


@pytest.fixture
def tpuctl(tmp_path):
    private = ["unshare", "--mount", "--map-root-user", "sh", "-ec"]
    try:
        subprocess.run([*private, f"mount -t tmpfs none {tmp_path}"], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a mount namespace, for a disk that is small enough to fill")
    start = """
        hosts=$TPUCTL_HOME/sim/hosts
        mkdir -p -m 700 "$TPUCTL_HOME/sim" "$hosts"
        mount -t tmpfs -o size=64m,mode=700 none "$hosts"
        exec "$0" sim start
    """
    with ClusterUser(tmp_path) as user:
        subprocess.run([*private, start, EXECUTABLE], env=user.environment, check=True)
        yield user


def test_a_full_disk_is_named_and_stops_neither_the_log_nor_the_next_run_nor_a_limit(tpuctl, job):
    tpuctl(*up(ONE_HOST, "--tpu-only"))

    failed = tpuctl("run", job.write(FILL + "seq 50000; echo last words; exit 3"), exit_code=3)

    assert "50000\nlast words\n" in failed.stdout
    assert "code 3: the host's disk is full" in failed.stderr

    assert tpuctl("run", job.write("rm ~/.filler; echo tidied")).stdout == "tidied\n"

    # The first attempt leaves no byte free, and the second shows that an agent has come back.
    refill = f'[ "$attempt" != 1 ] || {{ {FILL} touch "$NOTES/full"; hold for-ever; }}'
    number = tpuctl("run", job.write(refill), "-d", "--json").json["number"]
    job.until_noted("full", 1)
    tpuctl.simulator.reboot(tpuctl.node, 0)
    until(lambda: tpuctl.objects(f"orders/{number:06d}/0002/verdict"))
    tpuctl("run", job.write(FILL))
    tpuctl("extend", "--idle", "1s")
    until(lambda: not tpuctl.simulator.state()["nodes"])
