"""Turns a file or folder of images or text into shuffled TFRecord shards with a manifest."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tpuctl.data import atomic_folder
from tpuctl.data.convert import destination
from tpuctl.data.convert.result import Converted, Progress
from tpuctl.data.sources import files
from tpuctl.errors import TpuctlError

__all__ = ["Converted", "Progress", "convert", "fingerprint"]

# Part of every fingerprint: raise it when the same source would give other bytes.
_VERSION = 6


def convert(
    source: Path,
    out: Path,
    *,
    on_progress: Callable[[Progress], None] = lambda _: None,
    name: str | None = None,
    classes: Sequence[str] = (),
    label_column: str | None = None,
    encoding: str | None = None,
    shape: str | None = None,
    workers: int | None = None,
) -> Converted:
    """Convert `source` into the folder `out`, which appears only once it is complete.

    `classes` names the labels in order. `label_column` is a table's header, a number from 1,
    "first", "last" or "none". `shape`, such as "28x20", is for rows of pixels that are not square.
    `workers` is all cores by default, and has no effect on the bytes written.
    """
    # NumPy and Pillow load here, so that no other command waits for them.
    from tpuctl.data.convert.steps import Conversion

    out = out.resolve()
    try:
        destination.require_replaceable(out)
        members = files.walk(source, without=out)
        name = name or files.printable(_name_of(source))
        workers = workers or _cores()
        job = Conversion(
            source, name, tuple(classes), label_column, encoding, shape, workers, on_progress
        )
        with atomic_folder.create(out, partial(destination.move_aside, out)) as draft:
            converted = job.run(members, draft, scratch=draft.parent)
    except OSError as error:
        raise TpuctlError(
            f"Could not write the dataset to {out}.",
            cause=f"{error.strerror or error}.",
            remedy="Check that the disk is writable, and has free space for twice the data's size.",
        ) from error
    return replace(converted, folder=out)


def fingerprint(source: Path) -> str:
    """Return 16 hex digits that change with the name, size or time of any file in `source`."""
    digest = hashlib.sha256(os.fsencode(f"{_VERSION}\0{source.resolve().name}\0"))
    for file in files.walk(source):
        status = file.path.stat()
        digest.update(os.fsencode(f"{file.name}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return digest.hexdigest()[:16]


def _name_of(source: Path) -> str:
    whole = source.resolve()
    return (whole.name if whole.is_dir() else whole.name.partition(".")[0]) or "data"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
