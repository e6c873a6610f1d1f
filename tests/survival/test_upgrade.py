"""Today's tpuctl takes over what the real format 1 release made, on process hosts."""

import pytest

from support import format_1
from support.executable import Tpuctl
from support.process_cluster import ONE_HOST, TWO_HOSTS, until, up
from tpuctl.cluster.lookup import Remembered
from tpuctl.protocol.bucket.codec import decode

pytestmark = pytest.mark.slow

SAVES = """
echo "weights $me" >"$TPUCTL_CHECKPOINT_DIR/shard-$me"
echo "result $me" >"$TPUCTL_OUTPUT_DIR/result-$me"
echo trained
"""


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    return format_1.install(tmp_path_factory.mktemp("format-1"))


@pytest.fixture
def old(tpuctl, executable, tmp_path):
    """The same person on the same laptop, before the upgrade."""
    with Tpuctl(tmp_path / "old", executable) as user:
        user.environment = tpuctl.environment
        yield user


def hardware(user):
    state = user.simulator.state()
    return state["nodes"] + state["instances"]


def test_a_live_cluster_is_watched_and_taken_down_and_its_work_resumed(old, tpuctl, job):
    old(*up(TWO_HOSTS))
    old("run", job.write(SAVES), "-d")
    old("run", job.write('touch "$NOTES/began-$me"; hold end'), "-d")
    job.until_noted("began-*")

    (remembered,) = (tpuctl.home / "tpuctl/clusters").rglob("*.json")
    assert decode(Remembered, remembered.read_bytes(), "local state").name == "ada"
    status = tpuctl("status", "--json").json
    assert (status["state"], status["run"]["state"]) == ("ready", "running")
    assert [host["state"] for host in (*status["hosts"], *status["vm"]["hosts"])] == ["ready"] * 3
    assert "trained" in tpuctl("logs", 1).stdout
    tpuctl("fetch", 1, "--to", "out")
    assert [(tpuctl.cwd / f"out/result-{n}").read_text() for n in (0, 1)] == [
        "result 0\n",
        "result 1\n",
    ]
    for refused in (up(TWO_HOSTS), ("run", "--", "true")):
        assert "`tpuctl down -n ada`" in tpuctl(*refused, exit_code=2).stderr
    assert tpuctl("cancel", 2, "--json").json["state"] == "cancelled"

    work = tpuctl.host_folder(1) / "home/tpuctl/work"
    (work / "notes").write_text("mine")
    (tpuctl.host_folder(1) / "home/ann").mkdir()  # A new home brings a save at once.
    until(lambda: tpuctl.objects("work/"))
    tpuctl("down")
    assert hardware(tpuctl) == []
    assert old("status", "--json").json["reason"].endswith("deleted it")

    tpuctl(*up(TWO_HOSTS))
    resumed = tpuctl("run", job.write('cat "$TPUCTL_CHECKPOINT_DIR"/shard-*'), "--resume", 1)
    assert "weights 0\nweights 1\n" in resumed.stdout
    assert [run["number"] for run in tpuctl("runs", "--json").json] == [1, 2, 3]
    until((tpuctl.host_folder(1) / "home/tpuctl/work/notes").exists)
    tpuctl("down", "--purge", "-y")
    tpuctl.assert_nothing_is_left()


def test_its_agents_still_enforce_a_limit_in_a_record_that_today_s_tpuctl_wrote(old, tpuctl):
    old(*up(ONE_HOST))

    tpuctl("extend", "--ttl", "10s")
    until(lambda: not hardware(tpuctl))

    assert "time limit" in tpuctl("status", "--json").json["reason"]
