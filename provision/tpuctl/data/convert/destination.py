"""Decides whether a folder may be replaced by a conversion, and replaces it."""

import json
from pathlib import Path

from tpuctl.config import input_limits
from tpuctl.data import manifest
from tpuctl.errors import BadInput


def require_replaceable(out: Path) -> None:
    if out == Path.cwd():
        raise _refusal(out, "It is the current folder, and would be replaced as a whole.")
    if not out.exists():
        return
    if not out.is_dir():
        raise _refusal(out, "It is a file.")
    ours = _listed(out) | {".DS_Store"}
    for path in sorted(out.iterdir()):
        if path.name not in ours or not path.is_file():
            raise _refusal(out, f"It holds {path.name}, which no earlier conversion wrote.")


def vacate(out: Path, into: Path) -> None:
    """Move an earlier conversion away in one step, so that no part of it passes for the whole."""
    # Checked again, because the user may have put files there while the conversion ran.
    require_replaceable(out)
    if out.exists():
        out.rename(into)


def _listed(out: Path) -> set[str]:
    try:
        document = json.loads(input_limits.MANIFEST.read(out / manifest.FILE_NAME))
        if document["format"] != manifest.FORMAT:
            return set()
        splits = document["splits"].values()
        return {manifest.FILE_NAME, *(part["file"] for split in splits for part in split["shards"])}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return set()


def _refusal(out: Path, cause: str) -> BadInput:
    return BadInput(f"Will not write to {out}.", cause=cause, remedy="Name a new or empty folder.")
