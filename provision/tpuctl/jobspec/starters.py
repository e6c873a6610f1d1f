"""`init`: writes a small working job for the user to edit."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from tpuctl.assets import TEMPLATES
from tpuctl.errors import BadInput

STARTERS = ("jax", "torch", "tensorflow", "keras")
_SPELLINGS = {"pytorch": "torch", "tf": "tensorflow"}


@dataclass(frozen=True)
class Starter:
    name: str
    folder: Path
    files: tuple[str, ...]


def write_starter(name: str, folder: str | os.PathLike[str] = ".") -> Starter:
    """Write all of the starter's files or, if one already exists, none."""
    name, target = _starter_named(name), Path(folder)
    sources = sorted(path for path in (TEMPLATES / "starters" / name).iterdir() if path.is_file())
    if existing := [source.name for source in sources if os.path.lexists(target / source.name)]:
        raise BadInput(
            f"{target.absolute()} already has {', '.join(existing)}.",
            cause="`init` never overwrites a file, so it wrote nothing.",
            remedy=f"Name a new folder, as in `tpuctl init {name} my-model`.",
        )
    try:
        _copy(sources, target)
    except OSError as error:
        raise BadInput(
            f"Could not write the starter to {target}.",
            cause=f"{error.filename or target}: {error.strerror}.",
            remedy="Name a folder that you can write to.",
        ) from error
    return Starter(name, target.absolute(), tuple(source.name for source in sources))


def _starter_named(text: str) -> str:
    name = _SPELLINGS.get(text.lower(), text.lower())
    if name not in STARTERS:
        raise BadInput(
            f"There is no starter {text!r}.",
            cause=f"The starters are {', '.join(STARTERS)}.",
            remedy="Name one of those, as in `tpuctl init jax my-model`.",
        )
    return name


def _copy(sources: list[Path], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    # Half a starter would block the next try.
    with contextlib.ExitStack() as undo:
        for source in sources:
            with (target / source.name).open("xb") as file:
                undo.callback((target / source.name).unlink)
                file.write(source.read_bytes())
        undo.pop_all()
