"""A person's own scripts and notebooks, on one process host."""

import json
from pathlib import Path

import pytest

from support.executable import Tpuctl

pytestmark = pytest.mark.slow

UP = ("up", "--zone", "us-central1-f", "--size", "v2-8", "--spot", "--tpu-only")


@pytest.fixture(scope="module")
def tpuctl(tmp_path_factory):
    with Tpuctl(tmp_path_factory.mktemp("own")) as user:
        user.environment["TPUCTL_SIM"] = "1"
        user(*UP)
        yield user


def notebook(folder, *sources):
    stale = [{"output_type": "stream", "name": "stdout", "text": "stale"}]
    cells = [{"cell_type": "code", "source": text, "outputs": stale} for text in sources]
    content = {"cells": cells, "metadata": {"kernelspec": {"name": "only-on-my-laptop"}}}
    (folder / "my book.ipynb").write_text(json.dumps(content))
    return folder / "my book.ipynb"


def printed(outputs):
    cells = json.loads(Path(outputs, "my book.ipynb").read_text())["cells"]
    return ["".join("".join(o.get("text") or o["ename"]) for o in c["outputs"]) for c in cells]


def test_a_script_gets_the_dependencies_of_a_pyproject_that_is_no_package(tpuctl, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\ndependencies = ["rich"]')
    (tmp_path / "train.py").write_text("import sys; print(sys.argv[1:])")

    log = tpuctl("run", tmp_path / "train.py", "--", "a b", "", "$c").stdout

    assert "using tpuctl's own: rich" in log
    assert log.endswith("['a b', '', '$c']\n")


def test_a_notebook_comes_back_executed_as_far_as_its_failing_cell(tpuctl, tmp_path):
    cells = ("import sys; print(sys.argv[1:])", "!pip install rich\n%pip install typer", "1/0", "2")

    done = tpuctl("run", notebook(tmp_path, *cells), "--json", "--", "a b", exit_code=1)

    arguments, pip, failure, unreached = printed(done.json["outputs"])
    assert (arguments, failure, unreached) == ("['a b']\n", "ZeroDivisionError", "")
    assert "own: rich" in pip and "own: typer" in pip
    assert "my book.ipynb failed in cell 3" in done.stderr


def test_a_notebook_streams_its_output_and_is_saved_when_cancelled(tpuctl, tmp_path):
    file = notebook(tmp_path, "import signal; print('begun', flush=True); signal.pause()", "2")
    run = tpuctl.start("run", file, "--json")
    run.until_printed("begun")

    tpuctl("cancel")

    assert printed(run.finish(1).json["outputs"]) == ["begun\n", ""]
