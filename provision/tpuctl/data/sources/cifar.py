"""Reads CIFAR-10 batches, in the binary format and the Python (pickle) format."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tpuctl.data import limits
from tpuctl.data.errors import rejected, unreadable
from tpuctl.data.sources import safe_pickle, split_names
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Dataset, ReadContext
from tpuctl.data.sources.spool import RawImages

_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)
_PIXELS = 3 * 32 * 32
_RECORD = 1 + _PIXELS
_CHUNK_SIZE = 256
_OTHER_SETS = "Save other datasets, such as CIFAR-100, as an .npz or as folders of images."
_PICKLE = re.compile(rb"\x80[\x02-\x05]")

Batch = tuple[NDArray[np.uint8], NDArray[np.uint8]]


def is_batch(file: File, head: bytes) -> bool:
    # The binary form has no signature, and a damaged batch should be reported, not skipped.
    if re.fullmatch(r"(data_batch_\d+|test_batch)(\.bin)?(\.gz)?", file.parts[-1].lower()):
        return True
    if _PICKLE.match(head):
        return b"label_names" not in head and (b"data" in head or b"label" in head)
    return bool(head) and head[0] < 9 and file.size % _RECORD == 0


def read(files: Sequence[File], context: ReadContext) -> Dataset:
    raw = RawImages(context)
    assigned = split_names.assign(files, context)
    for file, split in assigned.items():
        done = 0
        for labels, planes in _pickled(file) if _PICKLE.match(file.head()) else _binary(file):
            if labels.max() >= len(_CLASSES):
                at = int(np.argmax(labels >= len(_CLASSES)))
                cause = (
                    f"Image {done + at + 1:,} has the label {labels[at]}, not a number from 0 to 9."
                )
                raise unreadable(file.where, cause)
            images = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            raw.add(file.where, split, images, labels)
            done += len(labels)
        if not done:
            raise unreadable(file.where, "The file is empty.")
    if (batches := list(assigned.values()).count("train")) != 5:
        context.notes.append(f"CIFAR-10 has 5 training batches, and this source has {batches}.")
    return raw.dataset("CIFAR-10 batches", list(assigned), _CLASSES)


def _binary(file: File) -> Iterator[Batch]:
    with file.open() as content:
        while values := content.read(_CHUNK_SIZE * _RECORD):
            if len(values) % _RECORD:
                end = content.tell()
                cause = f"The file ends at byte {end:,}, inside image {end // _RECORD + 1:,}."
                raise unreadable(file.where, cause)
            records = np.frombuffer(values, np.uint8).reshape(-1, _RECORD)
            yield records[:, 0], records[:, 1:]


def _pickled(file: File) -> Iterator[Batch]:
    content = file.head(limits.MAX_FILE_BYTES + 1)
    limits.require(file.where, len(content), limits.MAX_FILE_BYTES, "bytes of memory")
    match safe_pickle.load(file, content):
        case {b"data": safe_pickle.Array() as data, b"labels": list(labels)} | {
            "data": safe_pickle.Array() as data,
            "labels": list(labels),
        }:
            shape, pixels = data.rows_of_bytes() or (None, b"")
        case _:
            cause = "The file is a pickle, but without CIFAR-10's data and labels."
            raise rejected(file.where, cause, _OTHER_SETS)
    if shape != (len(labels), _PIXELS) or len(pixels) != len(labels) * _PIXELS:
        cause = f"Its data is not {_PIXELS:,} bytes for each of its {len(labels):,} labels."
        raise rejected(file.where, cause, _OTHER_SETS)
    for number, label in enumerate(labels, 1):
        if not isinstance(label, int) or not 0 <= label < len(_CLASSES):
            raise unreadable(
                file.where, f"The label of image {number:,} is not a number from 0 to 9."
            )
    planes = np.frombuffer(pixels, np.uint8).reshape(-1, _PIXELS)
    for at in range(0, len(labels), _CHUNK_SIZE):
        yield np.array(labels[at : at + _CHUNK_SIZE], np.uint8), planes[at : at + _CHUNK_SIZE]
