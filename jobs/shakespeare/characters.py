"""The character vocabulary, and cutting text into input and target sequences."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainlib.errors import JobError
from trainlib.training.history import PADDING

LENGTH = 100
_EVAL_BATCH_PER_DEVICE = 64

Codes = NDArray[np.int32]


class Vocabulary:
    def __init__(self, vocabulary: Sequence[str]) -> None:
        self.characters = tuple(sorted(vocabulary))
        self._points = np.array([ord(character) for character in self.characters])

    def __len__(self) -> int:
        return len(self.characters)

    def encode(self, text: str) -> Codes:
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        codes = np.searchsorted(self._points, points) % len(self)
        if (unknown := np.flatnonzero(self._points[codes] != points)).size:
            raise JobError(f"The character {text[unknown[0]]!r} is not in the data's vocabulary.")
        return codes.astype(np.int32)

    def decode(self, codes: Codes) -> str:
        return "".join(self.characters[code] for code in codes)


class Sequences(NamedTuple):
    """Rows of LENGTH. Each target follows its input, or is PADDING where the text has ended."""

    inputs: Codes
    targets: Codes


def random_sequences(passages: Sequence[Codes], random: np.random.Generator) -> Sequences:
    """Take a sequence from anywhere in each passage, so that no two passes see the same ones."""
    rows = np.full((len(passages), LENGTH + 1), PADDING, np.int32)
    for row, passage in zip(rows, passages, strict=True):
        # Drawing the middle, not the start, keeps the passage's two ends from being neglected.
        middle = int(random.integers(max(len(passage), 1)))
        start = max(min(middle - LENGTH // 2, len(passage) - len(row)), 0)
        excerpt = passage[start : start + len(row)]
        row[: len(excerpt)] = excerpt
    return Sequences(np.maximum(rows[:, :-1], 0), rows[:, 1:])


def preceding(text: Codes) -> Codes:
    """The first character has none before it. It gets the last, so that it too is scored."""
    return np.roll(text, 1)


def evaluation_batches(
    text: Codes, *, process: int, processes: int, local_devices: int
) -> list[Sequences]:
    """Return one host's batches. All hosts get equally many, and each character is one target."""
    per_device = math.ceil(len(text) / (LENGTH * processes * local_devices))
    batches = math.ceil(per_device / _EVAL_BATCH_PER_DEVICE)
    shape = (batches, processes, math.ceil(per_device / batches) * local_devices, LENGTH)
    filler = (0, math.prod(shape) - len(text))
    inputs = np.pad(preceding(text), filler).reshape(shape)
    targets = np.pad(text, filler, constant_values=PADDING).reshape(shape)
    return [Sequences(inputs[at, process], targets[at, process]) for at in range(batches)]
