"""Checks that the output folder is safe to replace, and moves an earlier conversion aside."""

from pathlib import Path

from tpuctl.config import input_limits
from tpuctl.data import manifest
from tpuctl.errors import BadInput


def require_replaceable(out: Path) -> None:
    if out == Path.cwd():
        raise _cannot_write(out, "It is the current folder, and converting would replace it.")
    if not out.exists():
        return
    if not out.is_dir():
        raise _cannot_write(out, "It is a file.")
    ours = _listed(out) | {".DS_Store"}
    for path in sorted(out.iterdir()):
        if path.name not in ours or not path.is_file():
            raise _cannot_write(
                out, f"It contains {path.name}, which `data convert` did not write."
            )


def move_aside(out: Path, into: Path) -> None:
    """Move an earlier conversion away in one step, so that a partial one is never left."""
    # Checked again, because the user may have put files there while the conversion ran.
    require_replaceable(out)
    if out.exists():
        out.rename(into)


def _listed(out: Path) -> set[str]:
    path = out / manifest.FILE_NAME
    try:
        declared = manifest.ManifestInfo.parse(input_limits.MANIFEST.read(path), str(path))
    except (OSError, BadInput):
        return set()
    return {path.name, *declared.shards} if declared else set()


def _cannot_write(out: Path, cause: str) -> BadInput:
    return BadInput(f"Cannot write to {out}.", cause=cause, remedy="Give a new or empty folder.")
