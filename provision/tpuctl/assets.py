"""Finds the files that ship beside the code."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def _folder(name: str) -> Path:
    # A wheel holds them inside the package; an editable install leaves them at the checkout's root.
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parents[1] / name


JOBS = _folder("jobs")
TEMPLATES = _folder("templates")
