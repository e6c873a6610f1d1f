"""`tpuctl init` writes a whole job or nothing, with no account."""

import json
from pathlib import Path

import pytest

from tpuctl.cli.main import execute
from tpuctl.jobspec.starters import STARTERS


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", STARTERS)
def test_it_writes_a_job_for_the_framework_and_lists_the_files(name, capsys):
    assert execute(["init", name, "new/job", "--json"]) == 0

    result, folder = json.loads(capsys.readouterr().out), Path("new/job")
    assert result["folder"] == str(folder.absolute())
    assert result["files"] == sorted(path.name for path in folder.iterdir())
    assert {"job.yaml", "requirements.txt", "train.py"} <= set(result["files"])
    assert f"framework: {name.replace('keras', 'jax')}" in (folder / "job.yaml").read_text()


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["init", "PyTorch"], "`tpuctl run .`"),
        (["--sim", "init", "jax", "my model"], "`tpuctl --sim run './my model'`"),
        (["init", "tf"], "`tpuctl up --framework tensorflow`"),
    ],
)
def test_it_says_what_to_do_next(words, hint, capsys):
    assert execute(words) == 0
    assert hint in capsys.readouterr().err


def test_with_a_file_in_the_way_it_writes_nothing(capsys):
    Path("train.py").write_text("mine")
    Path("requirements.txt").symlink_to("not-there")

    assert execute(["init", "jax"]) == 2

    assert "already has requirements.txt, train.py" in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["requirements.txt", "train.py"]
    assert Path("train.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "said"),
    [(["flax"], "jax, torch, tensorflow, keras"), (["jax", "file/job"], "Not a directory")],
)
def test_a_wrong_name_or_folder_is_explained(words, said, capsys):
    Path("file").touch()

    assert execute(["init", *words]) == 2

    assert said in capsys.readouterr().err
    assert list(Path().iterdir()) == [Path("file")]
