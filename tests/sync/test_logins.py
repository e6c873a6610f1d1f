"""What becomes of the files that a person makes in the home that jobs share."""

import os
import re

import pytest

from support.snapshot_hosts import SHELF, texts
from tpuctl.agent.host import logins
from tpuctl.agent.run.saving.attempt_files import AttemptFiles
from tpuctl.agent.sync.snapshots.restore import Restore
from tpuctl.protocol.runs.records import Resumption


def start_again(gang, *, resume=False):
    if not resume:
        return gang.start(same_machines=True)
    gang.attempt = 0
    return gang.start(same_machines=True, number=2, resumes=Resumption(SHELF, 1))


def home_texts(host):
    found = texts(host.space.machine.home).items()
    return {re.sub(r"-\d{10}\b", "", name): text for name, text in found if name[:4] != "run/"}


def test_what_a_login_adds_to_the_runs_folders_during_setup_is_saved(gang, login, monkeypatch):
    after_setup = AttemptFiles.restore_after_setup

    def set_up(files, writers):
        # A file's times come from a coarser clock.
        files._began -= 1
        home, code = files._space.machine.home, files._space.code
        mine = [home / "clone/notes", home / "mirrored", code / "patch"]
        for file in (*mine, home / "clone/by-setup"):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("x")
        login(*mine)
        return after_setup(files, writers)

    monkeypatch.setattr(AttemptFiles, "restore_after_setup", set_up)
    gang.start().end()

    assert gang.fetch() == {"home/clone/notes": "x", "patch": "x"}


@pytest.mark.parametrize("resume", [False, True])
def test_a_restore_keeps_what_a_login_has_edited_in_the_home_since(gang, login, resume):
    host = gang.start()
    notes, state = (host.space.machine.home / name for name in ("notes", "state"))
    login(host.write(notes, "draft"))
    host.write(state, "saved")
    host.end()
    host.write(notes, "final")
    host.write(state, "unsaved")

    said = start_again(gang, resume=resume).said

    (kept,) = notes.parent.glob("*.replaced-*")
    assert [each.read_text() for each in (notes, kept, state)] == ["draft", "final", "saved"]
    assert f"files of yours in the home were in the way, and are now {kept.name}" in said


def test_edited_files_with_the_longest_names_are_all_kept(gang, login):
    host = gang.start()
    files = [host.space.machine.home / ("é" * 127 + end) for end in "ab"]
    login(*(host.write(file, f"draft {file.name[-1]}") for file in files))
    host.end()
    for file in files:
        host.write(file, f"final {file.name[-1]}")

    gang.start(same_machines=True)

    texts = sorted(file.read_text() for file in host.space.machine.home.glob("é*"))
    assert texts == ["draft a", "draft b", "final a", "final b"]


def test_a_restored_file_stays_a_logins_own(gang, login):
    host = gang.start()
    notes = host.space.machine.home / "mine/notes"
    login(host.write(notes, "draft"))
    gang.rest()
    host = start_again(gang)
    assert home_texts(host) == {"mine/notes": "draft"}
    host.end()
    host.write(notes, "final")

    host = start_again(gang, resume=True)

    assert home_texts(host) == {"mine/notes": "draft", "mine/notes.replaced": "final"}


def test_a_jobs_file_that_was_edited_between_runs_is_kept_as_a_logins(gang, login):
    host = gang.start()
    config = host.write(host.space.machine.home / "config", "of the job")
    host.end()
    edited = host.write(config, "edited").stat()
    gang.changed_in_run = lambda status: status.st_mtime_ns != edited.st_mtime_ns

    host = start_again(gang, resume=True)

    assert home_texts(host) == {"config": "of the job", "config.replaced": "edited"}
    assert logins.made_by_login(next(config.parent.glob("config.*")).stat())


@pytest.mark.parametrize("mine", ["results", "results/notes"])
def test_an_older_file_or_a_folder_of_the_same_name_is_kept(gang, login, mine):
    host = gang.start()
    results = host.write(host.space.machine.home / "results", "of the job")
    host.end()
    results.unlink()
    login(file := host.write(results.parent / mine, "mine"))
    os.utime(file, (1e9, 1e9))

    host = start_again(gang, resume=True)

    kept = mine.replace("results", "results.replaced")
    assert home_texts(host) == {"results": "of the job", kept: "mine"}


def test_undoing_a_partial_save_spares_what_a_login_made_meanwhile(gang, login):
    host = gang.start()
    folder = host.space.machine.home / "project"
    login(host.write(folder / "a", "mine"))
    for name in "abc":
        host.write(f"checkpoints/checkpoint-100/{name}", "x" * 100)
    gang.rest(60)
    login(host.write(folder / "b", "mine"), host.write(folder / "new/c", "mine"), folder / "new")
    host.write(folder / "partial/d", "of the job")
    host.write(folder / "annotated/e", "of the job")
    login(host.write(folder / "annotated/note", "mine"))
    host.write("checkpoints/checkpoint-200/a", "x" * 100)
    gang.rest()
    assert gang.saved.newest.mid_save

    host = start_again(gang)

    mine = ("a", "b", "new/c", "annotated.replaced/note")
    assert home_texts(host) == {f"project/{name}": "mine" for name in mine} | {
        "project/annotated.replaced/e": "of the job"
    }


def test_an_edit_is_kept_and_saved_although_the_setup_touches_the_file(gang, monkeypatch):
    host = gang.start()
    script = host.write(host.space.machine.home / "project/go.sh", "of the job")
    host.end()
    host.write(script, "edited")
    gang.changed_in_run = lambda status: bool(status.st_mode & 0o100)
    after_setup = AttemptFiles.restore_after_setup

    def set_up(files, writers):
        script.chmod(0o755)
        return after_setup(files, writers)

    monkeypatch.setattr(AttemptFiles, "restore_after_setup", set_up)
    start_again(gang, resume=True).end()

    assert sorted(gang.fetch().values()) == ["edited", "of the job"]


def test_a_restore_that_fails_leaves_a_logins_file_in_place(gang, login, monkeypatch):
    host = gang.start()
    login(notes := host.write(host.space.machine.home / "notes", "mine"))
    gang.rest()

    def fail(*_, **__):
        raise InterruptedError

    monkeypatch.setattr(Restore, "_put_all", fail)
    with pytest.raises(InterruptedError):
        start_again(gang)

    assert notes.read_text() == "mine"


def test_versions_with_the_same_time_are_all_kept(gang, login):
    host = gang.start()
    file = host.write(host.space.machine.home / "results", "of the job")
    gang.rest()
    for text in ("one", "two"):
        login(host.write(file, text))
        os.utime(file, (1e9, 1e9))
        start_again(gang)

    kept = sorted(each.read_text() for each in file.parent.glob("results*"))
    assert kept == ["of the job", "one", "two"]
