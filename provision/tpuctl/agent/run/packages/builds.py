"""Lets a repeated `setup` replace the packages that came from a file, a folder or git.

pip keeps what is installed if a rebuilt wheel, or another commit, has the same version.
"""

import contextlib
import csv
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from tpuctl.agent.run.packages.versions import distributions
from tpuctl.protocol.snapshots.listings import is_safe_path

_BUILT, _EDITABLE = re.compile(rb'"file:|"vcs_info"'), re.compile(rb'"editable": *true')


@contextlib.contextmanager
def replaceable(venv: Path) -> Iterator[None]:
    """Hides them from the installers. Not uninstalled, since a setup may install them only once."""
    built = {name: info for name, _, info in distributions(venv) if _is_built(info)}
    aside = {name: info.rename(venv / f"hidden-{info.name}") for name, info in built.items()}
    # After a failure, the whole environment is made again.
    yield
    installed = {name: info for name, _, info in distributions(venv)}
    for name, old in aside.items():
        if name in installed:
            for path in _files(old) - _files(installed[name]):
                (installed[name].parent / path).unlink(missing_ok=True)
            shutil.rmtree(old, ignore_errors=True)
        elif old.exists():
            old.rename(built[name])


def _is_built(info: Path) -> bool:
    origin = file.read_bytes() if (file := info / "direct_url.json").exists() else b""
    return bool(_BUILT.search(origin)) and not _EDITABLE.search(origin)


def _files(info: Path) -> set[str]:
    """Those in site-packages."""
    text = record.read_text(errors="replace") if (record := info / "RECORD").exists() else ""
    return {row[0] for row in csv.reader(text.splitlines()) if row and is_safe_path(row[0])}
