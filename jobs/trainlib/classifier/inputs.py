"""This host's batches of images: shuffled and augmented to train on, or in order to evaluate."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainlib.classifier import augment
from trainlib.classifier.decoding import Decoder
from trainlib.data.manifest import Manifest, Split
from trainlib.data.records import RecordReader, batched, prefetch
from trainlib.data.storage import Source
from trainlib.errors import JobError
from trainlib.training.history import PADDING

_MAX_CACHED_BYTES = 2**28
_MAX_PER_DEVICE = 128
_PIXELS_PER_DEVICE = 32 * 224 * 224


class Batch(NamedTuple):
    """Rows that only fill up the batch have the label PADDING."""

    images: NDArray[np.uint8]
    labels: NDArray[np.int32]


@dataclass(frozen=True)
class ImageInputs:
    source: Source
    data: Manifest
    shape: tuple[int, ...]
    augmentation: str
    process: int = 0
    processes: int = 1

    def training(self, batch_size: int, *, seed: int, first_step: int) -> Iterator[Batch]:
        """Yield batches forever. A resumed run gets just those it would have had next."""
        crop = "random" if self.augmentation == "crop" else "none"
        decode = Decoder(self.data, self.shape, crop, self.data.label_feature)

        def prepared(numbered: tuple[int, list[bytes]]) -> Batch:
            step, records = numbered
            random = np.random.default_rng([seed, self.process, step, 1])
            images, labels = decode(records, random)
            return Batch(augment.apply(images, self.augmentation, random), self._classes(labels))

        records = self._reader(self.data.train).shuffled(seed=seed, skip=first_step * batch_size)
        return prefetch(prepared, enumerate(batched(records, batch_size), first_step), threads=2)

    def held_out(self, devices: int) -> Iterable[Batch]:
        """The result can be read any number of times. It streams if it is too big to keep."""
        split, feature = self.data.test, self.data.label_feature
        batches = _Reiterable(lambda: self._once(split, feature, self._classes, devices))
        size = max(split.counts_per_process(self.processes)) * math.prod(self.shape)
        return list(batches) if size <= _MAX_CACHED_BYTES else batches

    def unlabelled(self, split: Split, devices: int) -> Iterator[Batch]:
        """Each image's row number stands in for its label."""
        return self._once(split, "index", lambda rows: rows.astype(np.int32), devices)

    def _once(
        self,
        split: Split,
        feature: str,
        to_labels: Callable[[NDArray[np.int64]], NDArray[np.int32]],
        devices: int,
    ) -> Iterator[Batch]:
        """Hosts must keep in step, so all pad their shares to the same number of full batches."""
        size = self._scoring_batch_size(devices)
        crop = "center" if self.augmentation == "crop" else "none"
        decode = Decoder(self.data, self.shape, crop, feature)

        def padded(records: list[bytes]) -> Batch:
            batch = Batch(np.zeros((size, *self.shape), np.uint8), np.full(size, PADDING, np.int32))
            if records:
                images, numbers = decode(records, np.random.default_rng(0))
                batch.images[: len(records)] = images
                batch.labels[: len(records)] = to_labels(numbers)
            return batch

        sizes = split.counts_per_process(self.processes)
        empty = math.ceil(max(sizes) / size) - math.ceil(sizes[self.process] / size)
        groups = batched(self._reader(split).once(), size)
        return prefetch(padded, itertools.chain(groups, itertools.repeat([], empty)), threads=2)

    def _scoring_batch_size(self, devices: int) -> int:
        """One size for every split, so that one compiled program scores them all."""
        limit = min(_MAX_PER_DEVICE, math.ceil(_PIXELS_PER_DEVICE / math.prod(self.shape[:2])))
        per_device = math.ceil(max(self.data.test.counts_per_process(self.processes)) / devices)
        return math.ceil(per_device / math.ceil(per_device / limit)) * devices

    def _reader(self, split: Split) -> RecordReader:
        return RecordReader(self.source, split, self.process, self.processes)

    def _classes(self, labels: NDArray[np.int64]) -> NDArray[np.int32]:
        first, count = self.data.first_label, len(self.data.classes)
        invalid = labels[(labels < first) | (labels >= first + count)]
        if invalid.size:
            raise JobError(
                f"An image of {self.data.name} has the label {invalid[0]}, "
                f"but its classes are numbered from {first} to {first + count - 1}. "
                "Without a manifest, the validation files must have the first and the last class."
            )
        return (labels - first).astype(np.int32)


@dataclass(frozen=True)
class _Reiterable:
    start: Callable[[], Iterator[Batch]]

    def __iter__(self) -> Iterator[Batch]:
        return self.start()
