"""Images in a folder for each class, with or without folders for the splits above those."""

import csv
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tpuctl.data import limits
from tpuctl.data.manifest import Feature
from tpuctl.data.sources import decoding, pictures
from tpuctl.data.sources.files import File, unreadable
from tpuctl.data.sources.model import Found, Part, Reading
from tpuctl.data.sources.splits import split_named

_LARGEST_RAW_SIDE = 96
_IMAGENET_ANSWERS = "LOC_val_solution.csv"

Labelled = dict[str, list[tuple[File, str]]]


@dataclass(frozen=True)
class _Images:
    files: Sequence[File]
    size: int
    shape: tuple[int, int, int] | None
    decodes = True

    def __len__(self) -> int:
        return len(self.files)

    def fetch(self, positions: Sequence[int]) -> list[bytes]:
        if self.shape:
            return [pictures.raw(self.files[at], self.shape[2]) for at in positions]
        return [pictures.encoded(self.files[at]) for at in positions]


def read(images: Sequence[File], others: Sequence[File], reading: Reading) -> Found:
    answers = [file for file in others if file.parts[-1] == _IMAGENET_ANSWERS][:1]
    splits = _by_split(images, answers, reading) or _by_class(images, reading)
    if "test" in splits and "val" in splits:
        del splits["val"]
        reading.notes.append("The source has a test split, so its validation split was left out.")
    classes = tuple(sorted({name for _, name in splits["train"]}))
    limits.require(reading.source, len(classes), limits.CLASSES, "classes")
    limits.require(reading.source, len(images), limits.EXAMPLES, "examples")
    numbers = {name: number for number, name in enumerate(classes)}
    files = [file for members in splits.values() for file, _ in members]
    shape = _raw_shape(files, reading)
    size = len(files) * math.prod(shape) if shape else sum(it.path.stat().st_size for it in files)
    store, parts, start = _Images(files, size, shape), {}, 0
    for split, members in splits.items():
        for file, name in members:
            if name not in numbers:
                cause = f"Its class, {name!r}, has no training images."
                raise unreadable(file.path, cause, "Give every split the same class folders.")
        labels = np.array([numbers[name] for _, name in members], np.int32)
        parts[split] = Part(store, np.arange(start, start + len(members), dtype=np.int32), labels)
        start += len(members)
    key, feature = (
        ("image", Feature("uint8", shape)) if shape else ("image/encoded", Feature("bytes"))
    )
    return Found("image folders", key, feature, parts, [*files, *answers], classes)


def _by_split(images: Sequence[File], answers: Sequence[File], reading: Reading) -> Labelled:
    depth = _shared_depth(images)
    # A train folder alone is shared by all paths. One with no folders in it is a class: trains.
    for at in range(depth, -1, -1):
        if any(len(it.parts) > at + 2 and split_named(it.parts[at]) == "train" for it in images):
            break
    else:
        names = {split_named(it.parts[depth]) for it in images if len(it.parts) > depth + 1}
        if "train" in names and names & {"test", "val"}:
            cause = "Its train folder has no folders in it, so its images have no classes."
            raise unreadable(reading.source, cause, "Put each image in train/CLASS/.")
        return {}
    known = _imagenet_classes(answers[0], reading) if answers else {}
    level, classes = _class_level(images, at)
    splits: Labelled = {}
    for file in images:
        parts = file.parts
        if len(parts) > level + 1:
            name: str | None = parts[level]
        elif len(parts) > at + 2 and parts[-2] in classes:
            name = parts[-2]
        else:
            name = known.get(parts[-1].rpartition(".")[0])
        if name and len(parts) > at + 1 and (split := split_named(parts[at])):
            splits.setdefault(split, []).append((file, name))
    _note_loose(len(images) - sum(map(len, splits.values())), reading)
    return splits


def _class_level(images: Sequence[File], at: int) -> tuple[int, set[str]]:
    """Return where the classes are, and their names: train/images/cat is as good as train/cat."""
    train = [it for it in images if len(it.parts) > at + 2 and split_named(it.parts[at]) == "train"]
    level = max(at + 1, _shared_depth(train))
    names = [it.parts[level] for it in train if len(it.parts) > level + 1]
    # Most, not all: a stray picture beside the classes must not make one class of them.
    return (level, set(names)) if len(names) * 2 > len(train) else (at + 1, set())


def _by_class(images: Sequence[File], reading: Reading) -> Labelled:
    depth = _shared_depth(images)
    members = [(file, file.parts[depth]) for file in images if len(file.parts) > depth + 1]
    if not members:
        reading.notes.append("The images are all in one folder, so they are all of one class.")
        return {"train": [(file, "image") for file in images]}
    if len({name for _, name in members}) == 1 and len(members) > len(images) - len(members):
        # A stray picture beside the real top folder must not turn that folder into the one class.
        _note_loose(len(images) - len(members), reading)
        inner = [file for file, _ in members]
        return _by_split(inner, (), reading) or _by_class(inner, reading)
    _note_loose(len(images) - len(members), reading)
    return {"train": members}


def _note_loose(count: int, reading: Reading) -> None:
    if count:
        reading.notes.append(f"Images that are in no class folder were left out: {count:,}.")


def _shared_depth(images: Sequence[File]) -> int:
    folders = {tuple(file.parts[:-1]) for file in images}
    levels = zip(*folders, strict=False)
    return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))


def _imagenet_classes(file: File, reading: Reading) -> dict[str, str]:
    """ImageNet's validation images share a folder. Each row has a name, then a class and boxes."""
    with decoding.opened(file, decoding.encoding_of(file, reading.budget)) as text:
        rows = csv.reader(text)
        try:
            return {row[0]: row[1].split()[0] for row in rows if row}
        except (IndexError, csv.Error) as error:
            raise unreadable(file.path, f"Row {rows.line_num:,} names no class.") from error


def _raw_shape(files: Sequence[File], reading: Reading) -> tuple[int, int, int] | None:
    height, width, channels = pictures.shape(files[0])
    if max(height, width) > _LARGEST_RAW_SIDE:
        return None
    for file in files:
        shape = pictures.shape(file)
        if shape[:2] != (height, width):
            reading.notes.append(
                f"{file.name} differs in size from {files[0].name}, so the images stay encoded."
            )
            return None
        channels = max(channels, shape[2])
        reading.advance(1)
    return height, width, channels
