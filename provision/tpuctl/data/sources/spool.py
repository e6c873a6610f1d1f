"""Keeps examples on disk between reading them in order and writing them shuffled."""

import os
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpuctl.data import limits
from tpuctl.data.manifest import Feature
from tpuctl.data.sources.files import File, unreadable
from tpuctl.data.sources.model import Found, Part, Reading

BATCH_BYTES = 1 << 20


class Spool:
    decodes = False

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._path = reading.scratch / "spool"
        self._ends = array("q", [0])

    def __len__(self) -> int:
        return len(self._ends) - 1

    @property
    def size(self) -> int:
        return self._ends[-1]

    def add(self, content: bytes, lengths: Iterable[int]) -> None:
        before = len(self)
        for length in lengths:
            self._ends.append(self._ends[-1] + length)
        limits.require(self._reading.source, self.size, self._reading.budget, "bytes unpacked")
        limits.require(self._reading.source, len(self), limits.EXAMPLES, "examples")
        with self._path.open("ab") as file:
            file.write(content)
        self._reading.advance(len(self) - before)

    def fetch(self, positions: Sequence[int]) -> list[bytes]:
        ends = self._ends
        with self._path.open("rb", buffering=0) as file:
            number = file.fileno()
            return [os.pread(number, ends[at + 1] - ends[at], ends[at]) for at in positions]


class RawImages:
    """Collects batches of images that have one shape."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._spool = Spool(reading)
        self._shape: tuple[int, ...] = ()
        self._splits: dict[str, tuple[array[int], array[int]]] = {}

    def add(
        self, path: Path, split: str, images: NDArray[np.uint8], labels: NDArray[Any] | None
    ) -> None:
        self._shape = self._shape or images.shape[1:]
        if images.shape[1:] != self._shape:
            cause = f"Its images have the shape {images.shape[1:]}, and others have {self._shape}."
            raise unreadable(path, cause, "Convert the two sets apart.")
        count, start = len(images), len(self._spool)
        positions, numbers = self._splits.setdefault(split, (array("q"), array("q")))
        positions.extend(range(start, start + count))
        rows = range(len(numbers) + 1, len(numbers) + 1 + count)
        numbers.extend(rows if labels is None else labels.tolist())
        self._spool.add(images.tobytes(), [images[0].size] * count)

    def found(self, kind: str, used: Sequence[File], classes: tuple[str, ...] = ()) -> Found:
        if not self._splits:
            raise unreadable(self._reading.source, "It holds no images.")
        parts = {
            split: Part(
                self._spool,
                np.frombuffer(positions, np.int64),
                np.frombuffer(numbers, np.int64),
                "index" if split == "unlabelled" else "label",
            )
            for split, (positions, numbers) in self._splits.items()
        }
        return Found(kind, "image", Feature("uint8", self._shape), parts, used, classes)


def image_shape(path: Path, shape: Sequence[int]) -> tuple[int, int, int]:
    """Return the height, width and channels of the images in an array of this shape."""
    if len(shape) not in (3, 4) or 0 in shape or (len(shape) == 4 and shape[3] not in (1, 3)):
        raise unreadable(path, f"Its shape {tuple(shape)} is not that of grey or RGB images.")
    limits.require(path, max(shape[1:3]), limits.ARRAY_SIDE, "pixels a side")
    limits.require(path, shape[0], limits.EXAMPLES, "examples")
    return shape[1], shape[2], shape[3] if len(shape) == 4 else 1
