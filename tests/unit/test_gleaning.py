import os

import pytest

from tpuctl.agent.sync import gleaning
from tpuctl.agent.sync.gleaning import Gleaner


@pytest.fixture
def code(tmp_path):
    write(tmp_path / "code", {"train.py": 5, "config.json": 5})
    return tmp_path / "code"


def write(folder, sizes):
    for moment, (name, size) in enumerate(sizes.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x" * size)
        os.utime(folder / name, (moment, moment))


def test_what_the_job_made_or_changed_is_found_without_litter_links_or_mounts(code):
    gleaner = Gleaner(code, [], [code / "data"])
    litter = (".env", ".cache/a", "__pycache__/a.pyc", "env/pyvenv.cfg", "env/lib/a", "data/a")
    write(code, {"config.json": 6, "logs/loss.csv": 1, **dict.fromkeys(litter, 1)})
    (code / "link").symlink_to(code / "train.py")

    assert sorted(gleaner.find()) == ["config.json", "logs/loss.csv"]


def test_past_the_limit_the_newest_are_kept_and_so_is_what_is_named(code, monkeypatch):
    monkeypatch.setattr(gleaning, "MAX_BYTES", 10)
    gleaner = Gleaner(code, [code / "*.pt"], [])
    write(code, {"model.pt": 99, "note": 1, "step-1": 4, "step-2": 4, "step-3": 4, "huge": 90})

    assert sorted(gleaner.find()) == ["model.pt", "note", "step-2", "step-3"]
    assert gleaner.left_out == [(90, "huge"), (4, "step-1")]


def test_a_folder_of_many_files_does_not_crowd_out_the_rest(code, monkeypatch):
    monkeypatch.setattr(gleaning, "MAX_FILES", 5)
    gleaner = Gleaner(code, [], [])
    write(code, {"model.pt": 9, **{f"data/{number}": 1 for number in range(1001)}})

    assert "model.pt" in gleaner.find()


def test_matches_of_one_name_are_told_apart(code):
    write(code.parent, {"exp/a/model": 1, "exp/b/model": 1, "other/exp/a/model": 1})
    named = [code.parent / "exp/*/model", code.parent / "other/exp"]

    found = Gleaner(code, named, []).find()

    assert len(found) == 3 and {"exp/a/model", "exp/b/model"} < found.keys()


def test_a_named_path_elsewhere_goes_by_its_last_name(code):
    write(code.parent, {"scratch/results/.hidden": 1, "scratch/results/deep/a": 1})
    gleaner = Gleaner(code, [code.parent / "scratch/results", code / "absent"], [])

    assert sorted(gleaner.find()) == ["results/.hidden", "results/deep/a"]
    assert gleaner.unmatched == [code / "absent"]
