import pytest

from tpuctl.agent import gleaning
from tpuctl.agent.gleaning import Gleaner


@pytest.fixture
def code(tmp_path):
    write(tmp_path / "code", {"train.py": 5, "config.json": 5})
    return tmp_path / "code"


def write(folder, sizes):
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x" * size)


def test_what_the_job_made_or_changed_is_found_without_litter_links_or_mounts(code):
    gleaner = Gleaner(code, [], [code / "data"])
    litter = (".env", ".cache/a", "__pycache__/a.pyc", "env/pyvenv.cfg", "env/lib/a", "data/a")
    write(code, {"config.json": 6, "logs/loss.csv": 1, **dict.fromkeys(litter, 1)})
    (code / "link").symlink_to(code / "train.py")

    assert sorted(gleaner.find()) == ["config.json", "logs/loss.csv"]


def test_past_the_limit_the_biggest_are_left_out_unless_they_are_named(code, monkeypatch):
    monkeypatch.setattr(gleaning, "MOST_BYTES", 10)
    gleaner = Gleaner(code, [code / "*.pt"], [])
    write(code, {"small": 4, "medium": 6, "large": 7, "huge": 90, "model.pt": 99})

    assert sorted(gleaner.find()) == ["medium", "model.pt", "small"]
    assert gleaner.left_out == [(90, "huge"), (7, "large")]


def test_a_named_path_elsewhere_goes_by_its_last_name(code):
    write(code.parent, {"scratch/results/.hidden": 1, "scratch/results/deep/a": 1})
    gleaner = Gleaner(code, [code.parent / "scratch/results", code / "absent"], [])

    assert sorted(gleaner.find()) == ["results/.hidden", "results/deep/a"]
    assert gleaner.unmatched == [code / "absent"]
