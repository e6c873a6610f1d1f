"""This host's share of the real images, in batches. Their labels are not read."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pictures
import tensorflow as tf
from numpy.typing import NDArray

from trainlib.manifest import Kind, Manifest, Split
from trainlib.records import Share, ahead, batched
from trainlib.storage import Source
from trainlib.team import Team

# The held-out scores only show how the contest stands, which a sample does as well as the whole.
_MAX_HELD_OUT = 1024
_EVALUATED_PER_DEVICE = 128
_MAX_THREADS = 32


@dataclass(frozen=True)
class Reals:
    """`present` is False for the rows that only fill up the batch."""

    images: pictures.Pixels
    present: NDArray[np.bool_]


@dataclass(frozen=True)
class RealImages:
    source: Source
    manifest: Manifest
    shape: tuple[int, ...]
    team: Team

    def training(self, batch_size: int, *, seed: int, step: int) -> Iterator[Reals]:
        rows = batch_size // self.team.processes
        records = self._share(self.manifest.train).shuffled(seed=seed, skip=step * rows)
        threads = min(os.cpu_count() or 1, _MAX_THREADS) if self._encoded else 2
        return ahead(lambda batch: self._decoded(batch, rows), batched(records, rows), by=threads)

    def held_out(self) -> list[Reals]:
        """Return as many full batches as every other host has: they must keep in step."""
        most = max(self.manifest.test.portion_sizes(self.team.processes))
        wanted = min(most, math.ceil(_MAX_HELD_OUT / self.team.processes))
        per_device = math.ceil(wanted / self.team.local_devices)
        batches = math.ceil(per_device / _EVALUATED_PER_DEVICE)
        rows = math.ceil(per_device / batches) * self.team.local_devices
        records = islice(self._share(self.manifest.test).once(), wanted)
        return [self._decoded(list(islice(records, rows)), rows) for _ in range(batches)]

    @property
    def _encoded(self) -> bool:
        return self.manifest.kind is Kind.ENCODED

    def _share(self, split: Split) -> Share:
        return Share(self.source, split, self.team.process, self.team.processes)

    def _decoded(self, records: Sequence[bytes], rows: int) -> Reals:
        name = "image/encoded" if self._encoded else "image"
        images = np.zeros((rows, *self.shape), np.uint8)
        for row, record in enumerate(records):
            content = tf.train.Example.FromString(record).features.feature[name].bytes_list.value[0]
            images[row] = pictures.decode(content, self.manifest, self.shape)
        return Reals(images, np.arange(rows) < len(records))
