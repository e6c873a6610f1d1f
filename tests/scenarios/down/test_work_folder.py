"""`~/work` outlives the machine that it was written on."""

import pytest

from support.stage import UP, UP_SMALL, Stage
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.work_summary import PERIOD_SECONDS

pytestmark = pytest.mark.slow


@pytest.fixture
def tpuctl(tmp_path):
    with Stage(tmp_path, pace=2) as stage:
        yield stage


def saved(tpuctl):
    (bucket,) = tpuctl.buckets
    names = (name for name in tpuctl.objects if name.startswith("work/") and "/." not in name)
    return {name: tpuctl.sim.read_object(bucket["name"], name).decode() for name in names}


def visit(tpuctl, resource, worker=0, user="tpuctl", **files):
    host_user = tpuctl.hosts.user_at(resource, worker)
    host_user.log_in(user)
    tpuctl.wait(4)
    for name, text in files.items():
        host_user.write(name, text, user)
    host_user.log_out()
    return host_user


def test_down_saves_it_and_keeps_the_bucket_and_the_next_cluster_has_it_back(tpuctl):
    tpuctl.ok(UP)
    visit(tpuctl, tpuctl.vm, plan="on the controller")
    visit(tpuctl, tpuctl.slice, 3, "ann_example_com", notes="hers")
    visit(tpuctl, tpuctl.slice, 1, model="mine")

    down = tpuctl.ok("down")

    assert tpuctl.hardware == []
    assert "3 files from ~/work (in gs://" in down.out
    assert saved(tpuctl) == {
        "work/0001/tpuctl/model": "mine",
        "work/0003/ann_example_com/notes": "hers",
        "work/controller/tpuctl/plan": "on the controller",
    }
    tpuctl.ok(UP)
    ann = visit(tpuctl, tpuctl.slice, 3, "ann_example_com")
    assert ann.texts("ann_example_com") == {"notes": "hers"}
    texts = [tpuctl.hosts.user_at(tpuctl.slice, worker).texts() for worker in range(4)]
    assert texts == [{}, {"model": "mine"}, {}, {}]


def test_delete_tpu_saves_it_and_a_smaller_slice_leaves_the_other_copies_alone(tpuctl):
    tpuctl.ok(UP)
    visit(tpuctl, tpuctl.slice, 2, notes="kept")
    tpuctl.ok("delete-tpu")
    tpuctl.ok("create-tpu -n bert --size v2-8 --zone us-central1-b")
    tpuctl.ok("down")

    assert saved(tpuctl) == {"work/0002/tpuctl/notes": "kept"}


@pytest.mark.parametrize("parts", ["", "--tpu-only"])
def test_a_limit_waits_for_another_workers_files_through_a_slow_save(tpuctl, parts):
    tpuctl.ok(f"{UP} --ttl 30s {parts}")
    host_user = visit(tpuctl, tpuctl.slice, 3)
    host_user.write("late", "just in time")
    outage = tpuctl.fault("error", "objects.insert", resource="*/work/*", times=None)
    tpuctl.until(lambda: tpuctl.record.tombstone)
    tpuctl.wait(40)
    assert outage.fired and tpuctl.slices
    tpuctl.sim.clear_faults()
    tpuctl.until(lambda: not tpuctl.hardware, 40)

    assert saved(tpuctl) == {"work/0003/tpuctl/late": "just in time"}


def test_it_is_saved_every_minute_and_at_a_preemption_notice(tpuctl):
    tpuctl.ok(UP_SMALL)
    host_user = visit(tpuctl, tpuctl.slice, first="1")
    tpuctl.wait(PERIOD_SECONDS)
    assert saved(tpuctl) == {"work/0000/tpuctl/first": "1"}

    host_user.write("second", "2")
    (host_user.work() / "first").unlink()
    tpuctl.sim.preempt(tpuctl.slice, notice=10)
    tpuctl.wait(10)
    assert saved(tpuctl) == {"work/0000/tpuctl/second": "2"}


def test_a_folder_that_the_user_has_emptied_no_longer_keeps_the_bucket(tpuctl):
    tpuctl.ok(UP_SMALL)
    host_user = visit(tpuctl, tpuctl.slice, notes="spent")
    tpuctl.until(lambda: tpuctl.has("work/*"))
    (host_user.work() / "notes").unlink()
    tpuctl.ok("down")

    assert tpuctl.everything == []


def test_a_key_that_is_left_out_is_named_in_status_and_the_banner(tpuctl):
    tpuctl.ok(UP_SMALL)
    host_user = visit(tpuctl, tpuctl.slice, notes="mine", id_rsa="made up")
    tpuctl.wait(PERIOD_SECONDS + 5)

    assert "are not saved: id_rsa." in tpuctl.ok("status").err
    assert "(contains credentials): id_rsa." in host_user.log_in()
    assert saved(tpuctl) == {"work/0000/tpuctl/notes": "mine"}
    assert "Credential files are never saved" in tpuctl.ok("down -y").err


@pytest.mark.parametrize("files", [{}, {"notes": "mine"}], ids=["deleted", "kept"])
def test_the_parts_of_a_killed_upload_are_nobodys_data(tpuctl, files):
    tpuctl.ok(UP_SMALL)
    visit(tpuctl, tpuctl.slice, **files)
    tpuctl.storage().store(Location(tpuctl.buckets[0]["name"])).write(
        paths.part("0" * 32, 7), b"part"
    )

    result = tpuctl.ok("down")

    assert bool(tpuctl.buckets) == bool(files)
    assert not files or not any(name.startswith(paths.PARTS) for name in tpuctl.objects)
    assert "did not put there" not in repr(result)
