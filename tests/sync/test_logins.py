"""What becomes of the files that a person makes in the home that jobs share."""

import pytest

from support.snapshot_hosts import SHELF
from tpuctl.agent.run.saving.attempt_files import AttemptFiles
from tpuctl.protocol.runs.records import Resumption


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

    gang.attempt = 0 if resume else 1
    request = {"number": 2, "resumes": Resumption(SHELF, 1)} if resume else {}
    said = gang.start(same_machines=True, **request).said

    (kept,) = notes.parent.glob("*.newer-*")
    assert [each.read_text() for each in (notes, kept, state)] == ["draft", "final", "saved"]
    assert f"newer files of yours in the home were renamed: {kept.name}" in said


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
