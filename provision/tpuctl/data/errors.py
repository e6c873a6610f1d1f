"""The errors that `data convert` raises for a source that it cannot use."""

from collections.abc import Iterable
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


def cannot_convert(path: Path, cause: str, remedy: str) -> BadInput:
    """For a source that is intact, but ambiguous or unsupported."""
    return BadInput(f"Cannot convert {path}.", cause=cause, remedy=remedy)


def first_few(names: Iterable[str], limit: int = 5) -> str:
    """Join names for a message, as in "a, b and 3 more"."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more
