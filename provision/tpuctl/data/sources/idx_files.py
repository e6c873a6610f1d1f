"""Reads IDX, the format of MNIST: one file of images and one of labels for each split."""

import filecmp
import io
import math
import struct
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tpuctl.data import limits
from tpuctl.data.errors import rejected, unreadable
from tpuctl.data.sources import split_names
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Dataset, ReadContext
from tpuctl.data.sources.spool import BATCH_BYTES, RawImages, image_shape

MAGIC = b"\x00\x00\x08"


def read(files: Sequence[File], context: ReadContext) -> Dataset:
    raw, used = RawImages(context), []
    assigned = split_names.assign(files, context)
    for split in sorted(set(assigned.values())):
        ours = [file for file in assigned if assigned[file] == split]
        label_files = [file for file in ours if file.head(4) == MAGIC + b"\x01"]
        image_files = [file for file in ours if file not in label_files]
        images = _only(image_files, f"{split} images", context)
        labels = _only(label_files, f"{split} labels", context)
        _add(raw, split, images, labels)
        used += [images, labels]
    return raw.dataset("IDX files", used)


def _only(files: Sequence[File], what: str, context: ReadContext) -> File:
    # A popular copy of MNIST holds each file twice.
    if files and all(filecmp.cmp(files[0].path, it.path, shallow=False) for it in files[1:]):
        return files[0]
    names = ", ".join(file.name for file in files)
    cause = f"Several IDX files have {what}: {names}." if files else f"The {what} are missing."
    remedy = "Give a folder with one IDX file of images and one of labels for each split."
    raise rejected(context.source, cause, remedy)


def _add(raw: RawImages, split: str, images: File, labels: File) -> None:
    with labels.open() as content:
        (count,) = _header(labels, content)
        limits.require(labels.where, count, limits.MAX_EXAMPLES, "examples")
        numbers = np.concatenate([np.empty(0, np.uint8), *_batches(labels, content, (count,))])
    with images.open() as content:
        shape = _header(images, content)
        each = image_shape(images.where, shape)
        if shape[0] != count:
            cause = f"It has {count:,} labels, but {images.name} has {shape[0]:,} images."
            raise unreadable(labels.where, cause)
        done = 0
        for batch in _batches(images, content, shape):
            raw.add(
                images.where, split, batch.reshape(-1, *each), numbers[done : done + len(batch)]
            )
            done += len(batch)


def _header(file: File, content: io.BufferedIOBase) -> tuple[int, ...]:
    start = content.read(4)
    if start.startswith(b"\0\0") and start[2:3] in (b"\x09", b"\x0b", b"\x0c", b"\x0d", b"\x0e"):
        cause = "It has signed or floating-point values. Only IDX of unsigned bytes is supported."
        raise rejected(file.where, cause, "Save the images and labels in an .npz.")
    if len(start) < 4 or not start.startswith(MAGIC):
        raise unreadable(file.where, "The IDX header at byte 0 is invalid.")
    sizes = content.read(4 * start[3])
    if len(sizes) < 4 * start[3]:
        raise unreadable(file.where, f"The file ends inside its header, at byte {4 + len(sizes)}.")
    return struct.unpack(f">{start[3]}I", sizes)


def _batches(
    file: File, content: io.BufferedIOBase, shape: tuple[int, ...]
) -> Iterator[NDArray[np.uint8]]:
    count, size = shape[0], math.prod(shape[1:])
    step = max(1, BATCH_BYTES // size)
    for done in range(0, count, step):
        wanted = min(step, count - done) * size
        values = content.read(wanted)
        if len(values) < wanted:
            item = done + len(values) // size + 1
            cause = f"The file ends at byte {content.tell():,}, in item {item:,} of {count:,}."
            raise unreadable(file.where, cause)
        yield np.frombuffer(values, np.uint8).reshape(-1, *shape[1:])
    if content.read(1):
        cause = (
            f"The file has extra data after its {count:,} items, at byte {content.tell() - 1:,}."
        )
        raise unreadable(file.where, cause)
