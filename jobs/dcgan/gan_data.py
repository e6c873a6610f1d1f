"""This host's share of the real images, in batches. Their labels are not read."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import gan_images
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainlib.data.manifest import Kind, Manifest, Split
from trainlib.data.records import RecordReader, batched, prefetch
from trainlib.data.storage import Source
from trainlib.distributed import ProcessGroup

# The test metrics only show which network is ahead, and a sample is enough for that.
_MAX_HELD_OUT = 1024
_EVAL_BATCH_PER_DEVICE = 128
_MAX_THREADS = 32


class ImageBatch(NamedTuple):
    """`present` is False for the rows that only fill up the batch."""

    images: gan_images.Pixels
    present: NDArray[np.bool_]


@dataclass(frozen=True)
class RealImages:
    source: Source
    manifest: Manifest
    shape: tuple[int, ...]
    group: ProcessGroup

    def training(self, batch_size: int, *, seed: int, step: int) -> Iterator[ImageBatch]:
        rows = batch_size // self.group.processes
        records = self._reader(self.manifest.train).shuffled(seed=seed, skip=step * rows)
        threads = min(os.cpu_count() or 1, _MAX_THREADS) if self._encoded else 2
        return prefetch(
            lambda batch: self._decoded(batch, rows), batched(records, rows), threads=threads
        )

    def held_out(self) -> list[ImageBatch]:
        """Return as many full batches as every other host has: they must keep in step."""
        most = max(self.manifest.test.counts_per_process(self.group.processes))
        wanted = min(most, math.ceil(_MAX_HELD_OUT / self.group.processes))
        per_device = math.ceil(wanted / self.group.local_devices)
        batches = math.ceil(per_device / _EVAL_BATCH_PER_DEVICE)
        rows = math.ceil(per_device / batches) * self.group.local_devices
        records = islice(self._reader(self.manifest.test).once(), wanted)
        return [self._decoded(list(islice(records, rows)), rows) for _ in range(batches)]

    @property
    def _encoded(self) -> bool:
        return self.manifest.kind is Kind.ENCODED

    def _reader(self, split: Split) -> RecordReader:
        return RecordReader(self.source, split, self.group.process, self.group.processes)

    def _decoded(self, records: Sequence[bytes], rows: int) -> ImageBatch:
        name = "image/encoded" if self._encoded else "image"
        images = np.zeros((rows, *self.shape), np.uint8)
        for row, record in enumerate(records):
            content = tf.train.Example.FromString(record).features.feature[name].bytes_list.value[0]
            images[row] = gan_images.decode(content, self.manifest, self.shape)
        return ImageBatch(images, np.arange(rows) < len(records))
