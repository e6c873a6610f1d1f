"""NumPy arrays of images and labels: the members of an .npz, or .npy files in a folder."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpuctl.data import limits
from tpuctl.data.sources.files import File, unreadable
from tpuctl.data.sources.model import Found, Numbers, Reading
from tpuctl.data.sources.splits import split_of
from tpuctl.data.sources.spool import BATCH_BYTES, RawImages, image_shape

MAGIC = b"\x93NUMPY"

_LABELS = re.compile(r"label|target|(\b|_)y(\b|_|train|test|val)", re.IGNORECASE)
_REMEDY = "Save arrays named x_train and y_train, and x_test and y_test if you have them."


def read(files: Sequence[File], reading: Reading) -> Found:
    arrays = {file: _open(file) for file in files}
    pairs = {
        split: _pair({it: arrays[it] for it in files if split_of(it) == split}, split, reading)
        for split in sorted({split_of(file) for file in files})
    }
    named = [arrays[it] for _, it in pairs.values() if it and arrays[it].dtype.kind in "SU"]
    classes = tuple(sorted({name for labels in named for name in _names(labels)}))
    raw = RawImages(reading)
    for split, (images, labels) in pairs.items():
        pixels = _as_images(images, arrays[images])
        numbers = _numbers(labels, arrays[labels], classes) if labels else None
        scale, done = _scale(images, pixels, reading), 0
        for batch in _batches(pixels):
            ours = None if numbers is None else numbers[done : done + len(batch)]
            values = _as_bytes(images, batch, scale, done)
            raw.add(images.path, split if labels else "unlabelled", values, ours)
            done += len(batch)
    used = [file for pair in pairs.values() for file in pair if file]
    return raw.found("NumPy arrays", used, classes)


def _open(file: File) -> NDArray[Any]:
    try:
        # Mapping never unpickles, and fails on a file shorter than its header says.
        array: NDArray[Any] = np.lib.format.open_memmap(file.path, mode="r")
    except Exception as error:  # The header is parsed as Python, which fails in many ways.
        size = file.path.stat().st_size
        cause = f"Its {size:,} bytes are not a whole array without pickled objects: {error}."
        raise unreadable(file.path, cause, _REMEDY) from error
    return array


def _pair(
    arrays: dict[File, NDArray[Any]], split: str, reading: Reading
) -> tuple[File, File | None]:
    images = [it for it, array in arrays.items() if array.ndim > 2] or [
        it
        for it, array in arrays.items()
        if array.ndim == 2 and array.shape[1] >= 16 and not _LABELS.search(it.parts[-1])
    ]
    if len(images) == 1:
        count = len(arrays[images[0]])
        others = [it for it in arrays if it != images[0]]
        fitting = [it for it in others if arrays[it].shape[:1] == (count,)]
        labels = [it for it in fitting if _LABELS.search(it.parts[-1])] or fitting
        if len(labels) == 1:
            return images[0], labels[0]
        if not others and split == "test":
            return images[0], None
    shapes = ", ".join(f"{file.name} {array.shape}" for file, array in arrays.items())
    cause = f"Its {split} arrays are not one of images and one of as many labels: {shapes}."
    raise unreadable(reading.source, cause, _REMEDY)


def _as_images(file: File, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "uifb":
        raise unreadable(file.path, f"Its values are {array.dtype}, not numbers.")
    if array.ndim == 2 and (side := math.isqrt(array.shape[1])) ** 2 == array.shape[1]:
        array = array.reshape(len(array), side, side)
    if array.ndim == 4 and array.shape[3] not in (1, 3) and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    return array.reshape(len(array), *image_shape(file.path, array.shape))


def _batches(images: NDArray[Any]) -> Iterator[NDArray[Any]]:
    step = max(1, BATCH_BYTES // images[0].nbytes)
    return (images[at : at + step] for at in range(0, len(images), step))


def _scale(file: File, images: NDArray[Any], reading: Reading) -> int:
    if images.dtype.kind in "fb" and not any((batch > 1).any() for batch in _batches(images)):
        reading.notes.append(f"The pixels of {file.name} run from 0 to 1; they now run to 255.")
        return 255
    return 1


def _as_bytes(file: File, batch: NDArray[Any], scale: int, done: int) -> NDArray[np.uint8]:
    if batch.dtype == np.uint8:
        return batch
    fits = ((batch >= 0) & (batch <= 255)).reshape(len(batch), -1).all(axis=1)
    if not fits.all():
        cause = f"Image {done + int(fits.argmin()) + 1:,} has a pixel that is not from 0 to 255."
        raise unreadable(file.path, cause, "Save the pixels as they were before normalising.")
    values: NDArray[np.uint8] = np.rint(batch.astype(np.float32) * scale).astype(np.uint8)
    return values


def _names(labels: NDArray[Any]) -> list[str]:
    values = labels.ravel().tolist()
    return [it.decode(errors="replace") if isinstance(it, bytes) else str(it) for it in values]


def _numbers(file: File, labels: NDArray[Any], classes: tuple[str, ...]) -> Numbers:
    if labels.size == len(labels):
        labels = labels.ravel()
    elif labels.ndim == 2 and labels.dtype.kind in "uifb" and labels.size:
        one_hot = ((labels == 1).sum(axis=1) == 1) & ((labels != 0).sum(axis=1) == 1)
        labels = np.where(one_hot, labels.argmax(axis=1), -1)
    if labels.ndim != 1 or labels.dtype.kind not in ("SU" if classes else "uifb"):
        raise unreadable(file.path, "It does not hold one number or name for each image.", _REMEDY)
    if classes:
        numbers = {name: number for number, name in enumerate(classes)}
        return np.array([numbers[name] for name in _names(labels)], np.int32)
    values = labels.astype(np.float64)
    fits = (values >= 0) & (values < limits.CLASSES) & (values == np.floor(values))
    if not fits.all():
        row, most = int(fits.argmin()) + 1, limits.CLASSES - 1
        raise unreadable(file.path, f"Label {row:,} is not one whole number from 0 to {most:,}.")
    return values.astype(np.int32)
