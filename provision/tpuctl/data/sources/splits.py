"""Tells a source's splits by their names, and settles which examples are held out."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tpuctl.data.sources.files import File, unreadable
from tpuctl.data.sources.model import Found, Numbers, Part, Reading

_SPELLINGS = {
    "train": "train|training",
    "test": "test|testing|t10k",
    "val": "val|valid|validation|dev",
}


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """Return "train", "test" or "val" if the name has such a word, as x_test and seg_train do."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    for split, spellings in _SPELLINGS.items():
        if re.search(rf"(?<![a-z])[xy]?({spellings})(set)?(?![a-z])", words):
            return split
    return None


def named_split(file: File) -> str | None:
    return next(filter(None, map(split_named, reversed(file.parts))), None)


def split_of(file: File) -> str:
    return named_split(file) or "train"


def settle(found: Found, reading: Reading) -> dict[str, Part]:
    """Return train, test and unlabelled, as far as the source has examples for them."""
    parts = dict(found.parts)
    unlabelled = {"unlabelled": parts.pop("unlabelled")} if "unlabelled" in parts else {}
    if not parts:
        reading.notes.append("The source has no labels, so there is nothing to train on.")
        return unlabelled
    train = parts.pop("train" if "train" in parts else max(parts))
    if "test" in parts:
        test = parts["test"]
        if val := parts.get("val"):
            reading.notes.append(
                "The source has a test split, so its validation split was left out: "
                f"{len(val.positions):,} examples."
            )
    elif "val" in parts:
        test = parts["val"]
        reading.notes.append("The test split is the source's validation split.")
    else:
        train, test = _hold_out(train, reading)
        reading.notes.append("The source has no test split, so a tenth of each class was held out.")
    return {"train": train, "test": test, **unlabelled}


def permutation(count: int, *, seed: int) -> Numbers:
    order = np.arange(count, dtype=np.int32)
    # NumPy promises that RandomState, unlike its newer generators, never changes its numbers.
    np.random.RandomState(seed).shuffle(order)
    return order


def _hold_out(part: Part, reading: Reading) -> tuple[Part, Part]:
    order = permutation(len(part.numbers), seed=1)
    order = order[np.argsort(part.numbers[order], kind="stable")]
    held = np.zeros(len(order), bool)
    _, starts, counts = np.unique(part.numbers[order], return_index=True, return_counts=True)
    for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
        if count > 1:
            held[order[start : start + max(1, (count + 5) // 10)]] = True
    if not held.any():
        cause = "No class has two examples, so none can be held out for testing."
        raise unreadable(reading.source, cause, "Add examples, or a test split.")
    train, test = (
        replace(part, positions=part.positions[chosen], numbers=part.numbers[chosen])
        for chosen in (~held, held)
    )
    return train, test
