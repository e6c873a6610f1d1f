"""A notebook whose command failed has failed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from tpuctl.assets import TEMPLATES

pytestmark = pytest.mark.slow


def execute(folder, *sources):
    (folder / "out").mkdir()
    (folder / "train.py").write_text("raise ValueError('a bad batch')")
    cells = [nbformat.v4.new_code_cell(text) for text in (*sources, "print('the', 'end')")]
    (folder / "n.ipynb").write_text(json.dumps(nbformat.v4.new_notebook(cells=cells)))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    given = {"HOME": str(folder), "TPUCTL_OUTPUT_DIR": str(folder / "out"), "PATH": path}
    return subprocess.run(
        [sys.executable, TEMPLATES / "notebook_runner.py", folder / "n.ipynb"],
        env=os.environ | given,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("cell", "says"),
    [
        ("!python train.py\n!true", "`python train.py` exited with code 1"),
        ("!mkdir logs; python train.py | tee logs/train", "exited with code 1"),
        ("lines = !python train.py", "exited with code 1"),
        ("%run train.py", "a bad batch"),
    ],
)
def test_a_failed_command_ends_the_notebook(tmp_path, cell, says):
    done = execute(tmp_path, cell)

    assert done.returncode == 1 and "the end" not in done.stdout
    assert "n.ipynb failed in cell 1" in done.stderr and says in done.stderr


def test_failures_that_are_expected_or_harmless_do_not(tmp_path):
    done = execute(
        tmp_path,
        "!python train.py || true\n!mkdir out\n!ls | grep nothing\n!yes | head -1",
        "!exit 3\nassert _exit_code == 3",
        "def greet(who):\n    !echo hello {who}\n    said = !echo $who\n    return said",
        "assert greet('you') == ['you']",
    )

    assert done.returncode == 0, done.stderr
    assert "hello you" in done.stdout and "the end" in done.stdout
