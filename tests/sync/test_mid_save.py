"""Which snapshot is restored, when a job is stopped in the middle of a save."""

import sys

import pytest

from tpuctl.protocol.snapshots import LAPSE_SECONDS

needs_inotify = pytest.mark.skipif(sys.platform != "linux", reason="renames are seen by inotify")
LAYOUTS = {
    "numbered folders": ("checkpoint-{}/model.pt", "checkpoint-{}/optimizer.pt"),
    "nested": ("exp/step_{}/state/model", "exp/step_{}/state/optimizer"),
    "shards": ("step_{}/shard_0", "step_{}/shard_1"),
    "in place": ("last/model.pt", "last/optimizer.pt"),
    "renumbered": ("model_{}.pt", "optimizer_{}.pt"),
}
each_layout = pytest.mark.parametrize("names", LAYOUTS.values(), ids=LAYOUTS)


def save(host, names, step):
    for name in names:
        host.write(f"code/{name.format(step)}", f"step {step}")


def steps(host):
    return sorted(host.texts("code").values())


@each_layout
@pytest.mark.parametrize("attempts", [1, 2])
def test_half_a_save_gives_way_to_the_whole_one_before(gang, host, names, attempts):
    save(host, names, 9)
    gang.rest()
    host = gang.start() if attempts == 2 else host
    save(host, names[:1], 10)
    gang.rest()

    after = gang.start()

    assert steps(after) == ["step 9", "step 9"]
    assert "not whole" in after.said[0]


@each_layout
def test_a_slow_save_counts_once_it_is_complete(gang, host, names):
    for step in (1, 2, 3):
        for name in names:
            save(host, [name], step)
            gang.rest()
        gang.rest(60)

    assert steps(gang.start())[-2:] == ["step 3", "step 3"]


def test_a_save_whose_last_file_is_still_open_is_not_whole(gang, host):
    names = LAYOUTS["numbered folders"]
    save(host, names, 1)
    gang.rest()
    save(host, names[:1], 2)
    host.hold_open("code/checkpoint-2/optimizer.pt", "half")
    gang.rest()

    assert steps(gang.start()) == ["step 1", "step 1"]


@pytest.mark.parametrize("begun", [False, True])
def test_a_checkpoint_that_is_deleted_to_make_room_stays_until_the_next_is_whole(gang, host, begun):
    names = LAYOUTS["numbered folders"]
    save(host, names, 1)
    gang.rest()
    host.remove("code/checkpoint-1")
    gang.rest()
    save(host, names[:begun], 2)
    gang.rest()

    assert steps(gang.start()) == ["step 1", "step 1"]


def test_a_first_save_counts(gang, host):
    save(host, ["checkpoint-1/model.pt"], 1)
    gang.rest()

    assert steps(gang.start()) == ["step 1"]


def test_a_file_that_is_rewritten_twice_waits_for_no_other(gang, host):
    save(host, ["config.json", "model.pt"], 1)
    for step in (2, 3):
        gang.rest()
        save(host, ["model.pt"], step)
    gang.rest()

    assert steps(gang.start()) == ["step 1", "step 3"]


@needs_inotify
def test_a_rename_into_place_is_always_safe(gang, host):
    save(host, ["step_1/a", "step_1/b", "model.pt", "optimizer.pt"], 1)
    gang.rest()
    host.write("code/draft/a", "2")
    (host.space.code / "draft").rename(host.space.code / "step_2")
    host.replace("code/model.pt", "2")
    host.end(1)

    assert steps(gang.start()).count("2") == 2


@needs_inotify
def test_a_draft_of_the_kind_that_the_job_renames_into_place_is_not_restored(gang, host):
    host.write("checkpoints/tmp/weights", "step 1")
    (host.space.checkpoints / "tmp").rename(host.space.checkpoints / "step_1")
    gang.rest()
    host.write("checkpoints/tmp/weights", "step 2")
    gang.rest()

    assert gang.start().texts("checkpoints") == {"step_1/weights": "step 1"}


@each_layout
@pytest.mark.parametrize("how", ["ten minutes", "exit 0", "a save on SIGTERM"])
def test_the_suspicion_lapses(gang, host, names, how):
    save(host, names, 1)
    gang.rest()
    signalled = gang.cloud.now
    save(host, names[:1], 2)
    if how == "ten minutes":
        gang.rest(LAPSE_SECONDS + 20)
    elif how == "exit 0":
        host.end()
    else:
        host.end(143, sigterm_at=signalled)

    assert "step 2" in steps(gang.start())


@pytest.mark.parametrize(("code", "killed"), [(0, False), (143, False), (137, True)])
def test_it_does_not_lapse_for_a_save_that_sigterm_cut_short(gang, host, code, killed):
    save(host, LAYOUTS["in place"], 1)
    gang.rest()
    save(host, LAYOUTS["in place"][:1], 2)
    gang.cloud.sleep(0.5)
    host.end(code, sigterm_at=gang.cloud.now, killed=killed)

    assert steps(gang.start()) == ["step 1", "step 1"]


@pytest.mark.parametrize("signal", ["sigterm", "sigkill", "out of memory"])
def test_a_file_that_was_open_when_its_writer_was_killed_stays_as_last_closed(gang, host, signal):
    host.write("outputs/best.pt", "WHOLE")
    gang.rest()
    host.hold_open("outputs/best.pt", "LONGER BUT TORN")
    gang.rest(1)
    was_open, now = host.writers(), gang.cloud.now
    host.close_all()
    if signal == "sigterm":
        host.end(143, sigterm_at=now, open_at_sigterm=was_open)
    elif signal == "sigkill":
        host.end(137, sigterm_at=now - 20, killed=True, open_at_sigkill=was_open)
    else:
        host.end(137)

    assert gang.fetch() == gang.start().texts("outputs") == {"best.pt": "WHOLE"}


def test_a_save_that_the_job_finishes_after_sigterm_counts(gang, host):
    host.write("checkpoints/model.pt", "step 1")
    gang.rest()
    host.hold_open("checkpoints/model.pt", "st")
    was_open, signalled = host.writers(), gang.cloud.now
    gang.rest(1)
    host.append("checkpoints/model.pt", "ep 2")
    host.close_all()
    host.end(143, sigterm_at=signalled, open_at_sigterm=was_open)

    assert gang.start().texts("checkpoints") == {"model.pt": "step 2"}


@pytest.mark.parametrize("seconds_to_exit", [0, 6])
@pytest.mark.parametrize("name", ["model.pt", "model-{}.pt", "step_{}/model.pt"])
def test_a_file_that_an_exception_closed_half_written_is_never_restored(
    gang, host, name, seconds_to_exit
):
    host.write(f"checkpoints/{name.format(1)}", "GOOD-CHECKPOINT")
    gang.rest()
    host.write(f"checkpoints/{name.format(2)}", "HALF")
    gang.rest(seconds_to_exit)
    host.end(1)

    assert gang.fetch(checkpoints=True) == {name.format(1): "GOOD-CHECKPOINT"}


def test_a_save_just_before_a_failure_counts(gang, host):
    host.write("checkpoints/model.pt", "step 1")
    gang.rest()
    host.write("checkpoints/model.pt", "step 2")
    host.end(1)

    assert gang.start().texts("checkpoints") == {"model.pt": "step 2"}


def test_what_was_written_on_a_full_disk_is_not_restored(gang, host, monkeypatch):
    host.write("checkpoints/model.pt", "GOOD")
    gang.rest()
    with monkeypatch.context() as patch:
        patch.setattr("tpuctl.agent.sync.snapshots.disk_is_full", lambda _: True)
        host.write("checkpoints/model.pt", "")
        gang.rest()
    host.write("outputs/after-room-was-made")
    gang.rest(60)

    assert gang.start().texts() == {"checkpoints/model.pt": "GOOD"}
