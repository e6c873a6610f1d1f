"""The baseline: a bigram model, which predicts a character from the one before it."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np
from characters import Codes, preceding


class Bigram:
    """Smoothed by Witten and Bell's method, which has no constant to tune."""

    def __init__(self, passages: Iterable[Codes], vocabulary_size: int) -> None:
        # Sparse, since a table for a vocabulary of many thousands would not fit in memory.
        self._pairs: Counter[tuple[int, int]] = Counter()
        singles = np.ones(vocabulary_size)
        for passage in passages:
            self._pairs.update(_pairs(passage[:-1], passage[1:]))
            singles += np.bincount(passage, minlength=vocabulary_size)
        self._frequencies: list[float] = (singles / singles.sum()).tolist()
        self._followers = Counter(first for first, _ in self._pairs)
        self._totals: Counter[int] = Counter()
        for (first, _), count in self._pairs.items():
            self._totals[first] += count

    def probability(self, first: int, second: int) -> float:
        weight = self._followers[first] or 1
        count = self._pairs[first, second] + weight * self._frequencies[second]
        return count / (self._totals[first] + weight)

    def loss(self, text: Codes) -> float:
        """Return the mean cross-entropy in nats, over every character of `text`."""
        pairs = Counter(_pairs(preceding(text), text))
        total = sum(count * math.log(self.probability(*pair)) for pair, count in pairs.items())
        return -total / len(text)


def _pairs(firsts: Codes, seconds: Codes) -> Iterable[tuple[int, int]]:
    return zip(firsts.tolist(), seconds.tolist(), strict=True)
