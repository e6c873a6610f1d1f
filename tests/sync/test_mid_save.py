"""Which snapshot is restored, when a job is stopped in the middle of a save."""

import sys

import pytest

from tpuctl.agent.sync.pins import Pins
from tpuctl.protocol.snapshots.manifests import MID_SAVE_TIMEOUT_SECONDS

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
    assert "is incomplete" in after.said[0]


def test_an_attempt_says_so_if_the_one_before_stored_nothing(gang, host):
    save(host, LAYOUTS["in place"], 1)

    after = gang.start()

    assert steps(after) == [] and "no snapshot had been stored yet" in after.said[0]


@pytest.mark.slow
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


@pytest.mark.parametrize("closed", [False, True])
def test_a_first_numbered_folder_counts_once_its_files_are_closed(gang, host, closed):
    host.write("checkpoints/checkpoint-100/config.json", "{}")
    host.hold_open("checkpoints/checkpoint-100/model.safetensors", "weights")
    gang.rest()
    if closed:
        host.close_all()
        gang.rest()

    whole = {"checkpoint-100/config.json": "{}", "checkpoint-100/model.safetensors": "weights"}
    assert gang.start().texts("checkpoints") == (whole if closed else {})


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


@pytest.mark.slow
@each_layout
@pytest.mark.parametrize("how", ["ten minutes", "exit 0", "a save on SIGTERM"])
def test_the_suspicion_lapses(gang, host, names, how):
    save(host, names, 1)
    gang.rest()
    signalled = gang.cloud.now
    save(host, names[:1], 2)
    if how == "ten minutes":
        gang.rest(MID_SAVE_TIMEOUT_SECONDS + 20)
    elif how == "exit 0":
        host.end()
    else:
        host.end(143, sigterm_at=signalled)

    assert "step 2" in steps(gang.start())


@pytest.mark.slow
def test_a_suspicion_that_has_lapsed_does_not_wear_out_the_others(gang, host):
    names = LAYOUTS["numbered folders"]
    host.write("code/early/model_0.bin", "for good")
    gang.rest()
    (host.space.code / "early/model_0.bin").unlink()
    save(host, names, 1)
    gang.rest(MID_SAVE_TIMEOUT_SECONDS + 20)
    for step in (2, 3):
        save(host, names[:1], step)
        gang.rest(MID_SAVE_TIMEOUT_SECONDS * 0.6)
        save(host, names[1:], step)
        gang.rest(60)
    save(host, names[:1], 4)
    gang.rest(60)

    assert max(steps(gang.start())) == "step 3"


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
        patch.setattr("tpuctl.agent.sync.mid_save.tracker.disk_is_full", lambda _: True)
        host.write("checkpoints/model.pt", "")
        gang.rest()
    host.write("outputs/after-room-was-made")
    gang.rest(60)

    assert gang.start().texts() == {"checkpoints/model.pt": "GOOD"}


def test_a_whole_save_that_was_a_little_smaller_survives_sigterm_in_the_next(gang, host):
    for size in (1000, 999):
        host.write("code/last.npz", bytes(size))
        for _ in range(8):
            host.append("code/train.log", "loss\n")
            gang.rest(31)
    host.hold_open("code/last.npz", bytes(10))
    was_open, signalled = host.saver.before_signal(), gang.cloud.now
    host.close_all()
    host.end(143, sigterm_at=signalled, open_at_sigterm=was_open)

    assert len({each.written for each in gang.saved.snapshots}) == 2
    assert len(gang.start().texts("code")["last.npz"]) == 999


def test_a_folder_that_is_made_long_before_it_is_filled_holds_nothing_back(gang, host):
    for epoch in range(3):
        save(host, ["epoch_{}/model.pt"], epoch)
        (host.space.code / f"epoch_{epoch + 1}/samples").mkdir(parents=True)
        gang.rest(60)

    after = gang.start()

    assert steps(after)[-1] == "step 2" and not (after.space.code / "epoch_3").exists()


def test_a_sign_that_is_the_jobs_usual_state_lapses_and_one_that_passes_does_not(gang, host):
    for fold in range(4):
        save(host, ["fold_{}/config.json"], fold)
        gang.rest(250)
        save(host, ["fold_{}/model.pt", "fold_{}/optimizer.pt"], fold)
    save(host, ["fold_{}/config.json"], 4)
    gang.rest(20)
    save(host, ["fold_{}/model.pt"], 4)
    gang.rest(20)

    found = gang.start().texts("code")

    assert "fold_3/optimizer.pt" in found and "fold_4/model.pt" not in found


def test_a_save_to_the_checkpoint_folder_outweighs_an_earlier_sign_elsewhere(gang, host):
    save(host, ["version_{}/hparams.yaml", "version_{}/profile"], 0)
    gang.rest()
    save(host, ["version_{}/hparams.yaml"], 1)
    gang.rest()
    host.write("checkpoints/last.pt")
    gang.rest()

    assert gang.start().texts("checkpoints") == {"last.pt": "x"}


def test_a_job_that_only_ever_deletes_and_appends_is_saved_after_ten_minutes(gang, host):
    save(host, [f"todo/{letter}" for letter in "abcdefgh"], 0)
    host.write("code/results.jsonl", "start\n")
    for letter in "abcdefgh":
        gang.rest(120)
        host.append("code/results.jsonl", f"{letter}\n")
        host.remove(f"code/todo/{letter}")
    gang.rest()

    assert gang.start().texts("code")["results.jsonl"].endswith("h\n")


def test_a_sign_does_not_lapse_while_its_snapshot_uploads(gang, host):
    names = LAYOUTS["numbered folders"]
    save(host, names, 1)
    gang.rest()
    save(host, names[:1], 2)
    gang.cloud.before_request = lambda method, _: gang.cloud.sleep(
        MID_SAVE_TIMEOUT_SECONDS * (method == "POST")
    )
    while len(gang.saved.snapshots) < 2:
        gang.cloud.sleep(host.saver.step())

    assert gang.saved.newest.mid_save


@each_layout
def test_another_file_written_on_sigterm_does_not_make_half_a_save_whole(gang, host, names):
    save(host, names, 1)
    gang.rest()
    save(host, names[:1], 2)
    gang.cloud.sleep(0.5)
    signalled = gang.cloud.now
    host.write("code/wandb/summary.json")
    host.end(143, sigterm_at=signalled)

    assert steps(gang.start()) == ["step 1", "step 1"]


@pytest.mark.parametrize("name", ["ckpt_{}.pt", "step_{}/model.pt"])
def test_other_writes_do_not_hide_that_the_only_checkpoint_is_gone(gang, host, name):
    host.write(f"checkpoints/{name.format(1)}", "whole")
    gang.rest()
    host.remove(f"checkpoints/{name.format(1).partition('/')[0]}")
    host.hold_open(f"checkpoints/{name.format(2)}", "half")
    host.write("code/progress.json")
    gang.rest()

    assert gang.start().texts("checkpoints") == {name.format(1): "whole"}


def test_a_download_that_is_cleared_away_is_no_lost_checkpoint(gang, host):
    host.write("code/cifar-10.tar")
    gang.rest()
    host.remove("code/cifar-10.tar")
    save(host, ["model.pt"], 1)
    gang.rest()

    assert steps(gang.start()) == ["step 1"]


@pytest.mark.parametrize(("pause", "restored"), [(0, 0), (1, 150)])
def test_half_of_an_archive_that_was_being_unpacked_is_not_restored(gang, host, pause, restored):
    for number in range(150):
        host.write(f"code/data/train/{number}.jpg")
    gang.cloud.sleep(pause)
    host.end(143, sigterm_at=gang.cloud.now)

    assert len(gang.start().texts("code")) == restored


@pytest.mark.parametrize("where", ["../ckpt", "/tmp/ckpt"])
def test_half_a_save_outside_the_runs_folders_gives_way_too(gang, where):
    host = gang.start(outputs=("/tmp/ckpt",))
    folder = host.space.path(where.replace("..", "~"))
    for name in ("step_1/model.pt", "step_1/optimizer.pt"):
        host.write(folder / name)
    gang.rest()
    host.write(folder / "step_2/model.pt")
    host.end(1)

    # The home stays as it is on a host that stays, and /tmp is empty on a new one.
    after = gang.start(same_machines=where == "../ckpt")

    assert [path.name for path in after.space.path(where.replace("..", "~")).iterdir()] == [
        "step_1"
    ]


def test_a_file_that_fails_once_is_tried_again_before_its_snapshot_counts(gang, host, monkeypatch):
    save(host, LAYOUTS["in place"], 1)
    gang.rest()
    opened, failures = Pins.open, [OSError(24, "Too many open files")]

    def failing(pins, row, pin):
        if "optimizer" in row.item.path and failures:
            raise failures.pop()
        return opened(pins, row, pin)

    monkeypatch.setattr(Pins, "open", failing)
    save(host, LAYOUTS["in place"], 2)
    gang.rest()

    assert [bool(each.mid_save) for each in gang.saved.snapshots] == [False, True, False]
    assert steps(gang.start()) == ["step 2", "step 2"]
