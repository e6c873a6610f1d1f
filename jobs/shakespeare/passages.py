"""Reads a text data set, whose records are numbered passages."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from characters import Alphabet, Codes, Sequences, excerpts

from trainlib.manifest import Manifest, Split
from trainlib.records import Share, batched
from trainlib.storage import Source
from trainlib.team import Team

SEQUENCES_PER_PASSAGE = 10


@dataclass(frozen=True)
class Text:
    source: Source
    manifest: Manifest
    alphabet: Alphabet

    def training(self, team: Team, batch_size: int, *, seed: int, step: int) -> Iterator[Sequences]:
        """Yield this host's part of each batch after `step`, as an unbroken run would get it."""
        rows = batch_size // team.processes
        share = Share(self.source, self.manifest.train, team.process, team.processes)
        batches = batched(share.shuffled(seed=seed, skip=step * rows), rows)
        for number, records in zip(itertools.count(step), batches):
            random = np.random.default_rng([seed, team.process, number])
            yield excerpts([self._parse(record)[1] for record in records], random)

    def training_passages(self) -> Iterator[Codes]:
        return (passage for _, passage in self._all(self.manifest.train))

    def held_out(self) -> Codes:
        """Return all of it in reading order, which the shards do not keep."""
        numbered = sorted(self._all(self.manifest.test), key=lambda pair: pair[0])
        return np.concatenate([passage for _, passage in numbered])

    def _all(self, split: Split) -> Iterator[tuple[int, Codes]]:
        return map(self._parse, Share(self.source, split, 0, 1).once())

    def _parse(self, record: bytes) -> tuple[int, Codes]:
        features = tf.train.Example.FromString(record).features.feature
        text = features["text"].bytes_list.value[0].decode()
        return features["index"].int64_list.value[0], self.alphabet.encode(text)
