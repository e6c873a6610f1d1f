"""The executed copy of a notebook holds no secret, in whole or in part."""

import json
import os
import subprocess
import sys

import nbformat
import pytest

from tpuctl.assets import TEMPLATES

pytestmark = pytest.mark.slow

CELLS = [
    "import html, os, sys, time; from IPython.display import HTML, JSON; key = os.environ['KEY']",
    "print(key); key",
    "JSON({'id': key, 'name': key, key: 1}, metadata={'name': key})",
    "HTML(html.escape(key))",
    # In two halves, with another stream between them.
    "print(key[:9], end='', flush=True); print('x', file=sys.stderr, flush=True); print(key[9:])",
    "print('ends in Zeb', end='')",
    "raise KeyError(key)",
]


def test_no_kind_of_output_carries_a_value_into_the_copy(tmp_path):
    (tmp_path / "out").mkdir()
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text) for text in CELLS])
    (tmp_path / "n.ipynb").write_text(json.dumps(book))
    given = {"KEY": "Zebra<1>&Quagga", "TPUCTL_SECRETS": "KEY", "HOME": str(tmp_path)}

    done = subprocess.run(
        [sys.executable, TEMPLATES / "notebook_runner.py", tmp_path / "n.ipynb"],
        env={**os.environ, **given, "TPUCTL_OUTPUT_DIR": str(tmp_path / "out")},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 1
    assert "n.ipynb failed in cell 7: KeyError" in done.stderr
    written = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"Zebra" not in written
    assert b"Quagga" not in written
    copy = nbformat.read(tmp_path / "out/n.ipynb", 4)
    nbformat.validate(copy)
    assert copy.cells[5].outputs[0].text == "ends in Zeb"
