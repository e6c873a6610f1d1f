"""Reads a text dataset, whose records are numbered passages."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from characters import Codes, Sequences, Vocabulary, random_sequences

from trainlib.data.manifest import Manifest, Split
from trainlib.data.records import RecordReader, batched
from trainlib.data.storage import Source
from trainlib.distributed import ProcessGroup

SEQUENCES_PER_PASSAGE = 10


@dataclass(frozen=True)
class TextDataset:
    source: Source
    manifest: Manifest
    vocabulary: Vocabulary

    def training(
        self, group: ProcessGroup, batch_size: int, *, seed: int, step: int
    ) -> Iterator[Sequences]:
        """Yield this host's part of each batch after `step`, as an unbroken run would get it."""
        rows = batch_size // group.processes
        share = RecordReader(self.source, self.manifest.train, group.process, group.processes)
        batches = batched(share.shuffled(seed=seed, skip=step * rows), rows)
        for number, records in zip(itertools.count(step), batches):
            random = np.random.default_rng([seed, group.process, number])
            yield random_sequences([self._parse(record)[1] for record in records], random)

    def training_passages(self) -> Iterator[Codes]:
        return (passage for _, passage in self._all(self.manifest.train))

    def held_out(self) -> Codes:
        """Return all of it in reading order, which the shards do not keep."""
        numbered = sorted(self._all(self.manifest.test), key=lambda pair: pair[0])
        return np.concatenate([passage for _, passage in numbered])

    def _all(self, split: Split) -> Iterator[tuple[int, Codes]]:
        return map(self._parse, RecordReader(self.source, split, 0, 1).once())

    def _parse(self, record: bytes) -> tuple[int, Codes]:
        features = tf.train.Example.FromString(record).features.feature
        text = features["text"].bytes_list.value[0].decode()
        return features["index"].int64_list.value[0], self.vocabulary.encode(text)
