"""Today's tpuctl takes over what the real format 1 release made, on process hosts."""

import pytest

from support import format_1
from support.executable import Tpuctl
from support.process_cluster import ONE_HOST, TWO_HOSTS, Script, Survivor, until, up
from tpuctl.cluster.discovery import Remembered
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
def new(tmp_path):
    with Survivor(tmp_path / "new") as user:
        user("sim", "start")
        yield user


@pytest.fixture
def old(new, executable, tmp_path):
    """The same person on the same laptop, before the upgrade."""
    with Tpuctl(tmp_path / "old", executable) as user:
        user.environment = new.environment
        yield user


@pytest.fixture
def job(tmp_path):
    script = Script(tmp_path)
    yield script
    script.release("over")


def hardware(user):
    state = user.simulator.state()
    return state["nodes"] + state["instances"]


def test_a_live_cluster_is_watched_and_taken_down_and_its_work_resumed(old, new, job):
    old(*up(TWO_HOSTS))
    old("run", job.write(SAVES), "-d")
    old("run", job.write('touch "$NOTES/began-$me"; hold end'), "-d")
    job.until_noted("began-*")

    (remembered,) = (new.home / "tpuctl/clusters").rglob("*.json")
    assert decode(Remembered, remembered.read_bytes(), "local state").name == "ada"
    status = new("status", "--json").json
    assert (status["state"], status["run"]["state"]) == ("ready", "running")
    assert [host["state"] for host in (*status["hosts"], *status["vm"]["hosts"])] == ["ready"] * 3
    assert "trained" in new("logs", 1).stdout
    new("fetch", 1, "--to", "out")
    assert [(new.cwd / f"out/result-{n}").read_text() for n in (0, 1)] == [
        "result 0\n",
        "result 1\n",
    ]
    for refused in (up(TWO_HOSTS), ("run", "--", "true")):
        assert "`tpuctl down -n ada`" in new(*refused, exit_code=2).stderr
    assert new("cancel", 2, "--json").json["state"] == "cancelled"

    work = new.host_folder(1) / "home/tpuctl/work"
    (work / "notes").write_text("mine")
    (new.host_folder(1) / "home/ann").mkdir()  # A new home brings a save at once.
    until(lambda: new.objects("work/"))
    new("down")
    assert hardware(new) == []
    assert old("status", "--json").json["reason"].endswith("took it down")

    new(*up(TWO_HOSTS))
    resumed = new("run", job.write('cat "$TPUCTL_CHECKPOINT_DIR"/shard-*'), "--resume", 1)
    assert "weights 0\nweights 1\n" in resumed.stdout
    assert [run["number"] for run in new("runs", "--json").json] == [1, 2, 3]
    until((new.host_folder(1) / "home/tpuctl/work/notes").exists)
    new("down", "--purge", "-y")
    new.assert_nothing_is_left()


def test_its_agents_still_enforce_a_limit_in_a_record_that_today_s_tpuctl_wrote(old, new):
    old(*up(ONE_HOST))

    new("extend", "--ttl", "10s")
    until(lambda: not hardware(new))

    assert "time limit" in new("status", "--json").json["reason"]
