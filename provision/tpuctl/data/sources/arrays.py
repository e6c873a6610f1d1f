"""NumPy arrays of images and labels: the members of an .npz, or .npy files in a folder."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpuctl.data import limits
from tpuctl.data.errors import rejected, unreadable
from tpuctl.data.sources import classes, pixels, split_names
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Dataset, Int32Array, ReadContext
from tpuctl.data.sources.spool import BATCH_BYTES, RawImages, image_shape

MAGIC = b"\x93NUMPY"

_LABELS = re.compile(r"label|target|(\b|_)y(\b|_|train|test|val)", re.IGNORECASE)
_CLASS_NAMES = re.compile(r"(classes|(class|label|target)_?names|list_classes)\.npy")
# Rounding would leave too few shades of an image that is no brighter than this.
_MIN_BRIGHTEST_PIXEL = 32
_UNSCALED = "Save the pixels from 0 to 255 or from 0 to 1, as they were before normalizing."
_REMEDY = "Save arrays named x_train and y_train, and x_test and y_test if you have them."


def read(files: Sequence[File], context: ReadContext) -> Dataset:
    lists = [file for file in files if _CLASS_NAMES.fullmatch(file.base)]
    assigned = split_names.assign([file for file in files if file not in lists] or files, context)
    arrays = {file: _open(file) for file in assigned}
    pairs = {
        split: _pair({it: arrays[it] for it in assigned if assigned[it] == split}, split, context)
        for split in sorted(set(assigned.values()), key=lambda it: (it != "train", it))
    }
    written = {it: _labels(it, arrays[it]) for _, it in pairs.values() if it}
    names = Counter(name for it in written.values() if isinstance(it, list) for name in it)
    classes.require_single(context.source, "", names)
    found = classes.ordered(names, context)
    raw, shape = RawImages(context), None
    for split, (images, labels) in pairs.items():
        array = arrays[images]
        if array.dtype.kind not in "uifb":
            raise rejected(images.where, f"Its values are {array.dtype}, not numbers.", _REMEDY)
        if array.ndim == 2 and array.size and not (shape and shape.size == array.shape[1]):
            shape = _flat_shape(images, array, context)
        array = _as_images(images, shape.images(array) if shape and array.ndim == 2 else array)
        numbers = _numbers(labels, written[labels], found) if labels else None
        scale, done = _scale(images, array, context), 0
        for batch in _batches(array):
            ours = None if numbers is None else numbers[done : done + len(batch)]
            values = _as_bytes(images, batch, scale, done)
            raw.add(images.where, split if labels else "unlabelled", values, ours)
            done += len(batch)
    used = [file for pair in pairs.values() for file in pair if file]
    for file in arrays if len(pairs) == 1 else ():
        if file not in used and re.search("split|subset|partition", file.base):
            raise rejected(
                file.where,
                "This array seems to assign the splits, which is not supported.",
                _REMEDY,
            )
    seen = {it for ours in written.values() if not isinstance(ours, list) for it in np.unique(ours)}
    for file in lists if not found else ():
        listed = _names(array) if (array := _open(file)).dtype.kind in "SU" else []
        if listed and 0 not in seen and len(listed) == max(seen, default=0):
            listed.insert(0, "0")
        if len(listed) > max(seen, default=0):
            context.notes.append(f"The class names are from {file.name}.")
            return raw.dataset("NumPy arrays", [*used, file], tuple(listed))
    return raw.dataset("NumPy arrays", used, found)


def _open(file: File) -> NDArray[Any]:
    if re.search(rb"'descr': '\|O'", file.head()):
        cause = "It contains pickled objects, which are not loaded because they can run code."
        remedy = "Save images of one size as numbers, and names with .astype(str)."
        raise rejected(file.where, cause, remedy)
    try:
        # Mapping never unpickles, and fails on a file shorter than its header says.
        array: NDArray[Any] = np.lib.format.open_memmap(file.path, mode="r")
    except Exception as error:  # The header is parsed as Python, which fails in many ways.
        cause = f"The array ({file.size:,} bytes) is truncated, damaged or pickled: {error}."
        raise unreadable(file.where, cause, _REMEDY) from error
    return array


def _pair(
    arrays: dict[File, NDArray[Any]], split: str, context: ReadContext
) -> tuple[File, File | None]:
    images = [it for it, array in arrays.items() if array.ndim > 2] or [
        it
        for it, array in arrays.items()
        if array.ndim == 2 and array.shape[1] >= pixels.MIN_PIXELS and not _LABELS.search(it.name)
    ]
    if len(images) == 1:
        count = len(arrays[images[0]])
        others = [it for it in arrays if it != images[0]]
        fitting = [it for it in others if arrays[it].shape[:1] == (count,)]
        labels = [it for it in fitting if _LABELS.search(it.name)] or fitting
        labels = [it for it in fitting if (context.label_column or "/") in it.base] or labels
        if not others and split in ("test", "unlabelled"):
            return images[0], None
        if len(labels) == 1:
            return images[0], labels[0]
    shapes = ", ".join(f"{file.name} {array.shape}" for file, array in arrays.items())
    cause = f"The {split} split needs one array of images and one of labels, but has {shapes}."
    remedy = f"{_REMEDY} To pick one of several label arrays, use `data convert --label-column`."
    raise rejected(context.source, cause, remedy)


def _flat_shape(file: File, array: NDArray[Any], context: ReadContext) -> pixels.Shape:
    if not (shape := pixels.shape_of(array.shape[1], context)):
        cause = f"Each row has {array.shape[1]:,} values, which is not {pixels.expected(context)}."
        raise rejected(file.where, cause, pixels.SHAPE_HINT)
    return pixels.with_channel_order(shape, array, file, context)


def _as_images(file: File, array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 4 and array.shape[3] not in (1, 3) and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    return array.reshape(len(array), *image_shape(file.where, array.shape))


def _batches(images: NDArray[Any]) -> Iterator[NDArray[Any]]:
    step = max(1, BATCH_BYTES // images[0].nbytes)
    return (images[at : at + step] for at in range(0, len(images), step))


def _scale(file: File, images: NDArray[Any], context: ReadContext) -> int:
    if images.dtype.kind in "fb" and not any((batch > 1).any() for batch in _batches(images)):
        context.notes.append(f"The pixels of {file.name} were scaled from 0-1 to 0-255.")
        return 255
    if images.dtype.kind == "f" and any((it != np.rint(it)).any() for it in _batches(images)):
        if not any((batch > _MIN_BRIGHTEST_PIXEL).any() for batch in _batches(images)):
            cause = f"The pixels are fractions up to {images.max():g}, so their scale is unclear."
            raise rejected(file.where, cause, _UNSCALED)
        context.notes.append(f"The pixels of {file.name} were rounded to whole numbers.")
    return 1


def _as_bytes(file: File, batch: NDArray[Any], scale: int, done: int) -> NDArray[np.uint8]:
    if batch.dtype == np.uint8:
        return batch
    fits = ((batch >= 0) & (batch <= 255)).reshape(len(batch), -1).all(axis=1)
    if not fits.all():
        cause = f"Image {done + int(fits.argmin()) + 1:,} has a pixel that is not from 0 to 255."
        raise rejected(file.where, cause, _UNSCALED)
    values: NDArray[np.uint8] = np.rint(batch.astype(np.float32) * scale).astype(np.uint8)
    return values


def _names(labels: NDArray[Any]) -> list[str]:
    values = labels.ravel().tolist()
    return [it.decode(errors="replace") if isinstance(it, bytes) else str(it) for it in values]


def _labels(file: File, labels: NDArray[Any]) -> Int32Array | list[str]:
    """Return each image's number, or else its name."""
    if labels.size == len(labels):
        labels = labels.ravel()
    elif labels.ndim == 2 and labels.dtype.kind in "uifb" and labels.size:
        labels = _from_one_hot(file, labels)
    if labels.ndim != 1 or labels.dtype.kind not in "SUuifb":
        raise rejected(file.where, "It must have one number or name for each image.", _REMEDY)
    if labels.dtype.kind in "SU":
        return _names(labels)
    values = labels.astype(np.float64)
    fits = (values >= 0) & (values < limits.MAX_CLASSES) & (values == np.floor(values))
    if not fits.all():
        at, most = int(fits.argmin()), limits.MAX_CLASSES - 1
        cause = f"Label {at + 1:,} is not a whole number from 0 to {most:,}, but {values[at]:g}."
        raise rejected(file.where, cause, "Give each image a class: a name, or a number from 0.")
    return values.astype(np.int32)


def _from_one_hot(file: File, labels: NDArray[Any]) -> NDArray[Any]:
    marks = (labels != 0).sum(axis=1)
    if (marks > 1).any():
        at = int((marks > 1).argmax())
        raise classes.several_labels(file.where, f"Row {at + 1:,} has {marks[at]} labels.")
    if not (fits := (labels == 1).any(axis=1)).all():
        cause = f"Row {int(fits.argmin()) + 1:,} has no 1 to mark its class."
        raise rejected(file.where, cause, "Give each image one label.")
    numbers: NDArray[Any] = labels.argmax(axis=1)
    return numbers


def _numbers(file: File, labels: Int32Array | list[str], names: Sequence[str]) -> Int32Array:
    if isinstance(labels, list):
        return np.array(classes.numbered(labels, names), np.int32)
    if names:
        raise rejected(
            file.where, "Its labels are numbers, and another split's are names.", _REMEDY
        )
    return labels
