"""The errors that `data convert` raises for a source that it cannot use."""

from pathlib import Path

from tpuctl.errors import BadInput

FIX_ROW = "Fix or remove that row."


class NotADataSet(BadInput):
    """The source is in no supported format. A damaged or ambiguous dataset is a plain BadInput."""


def unreadable(
    path: Path, cause: str, remedy: str = "Fix the file, or download or copy it again."
) -> BadInput:
    """For a damaged file."""
    return BadInput(f"Could not read {path}.", cause=cause, remedy=remedy)


def rejected(path: Path, cause: str, remedy: str) -> BadInput:
    """For a source that is intact, but ambiguous or unsupported."""
    return BadInput(f"Cannot convert {path}.", cause=cause, remedy=remedy)
