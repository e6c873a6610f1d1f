"""Chooses the test split, and holds one out if the source has none."""

from dataclasses import replace

import numpy as np

from tpuctl.data.errors import rejected
from tpuctl.data.sources.model import Dataset, Int32Array, ReadContext, Split
from tpuctl.errors import BadInput


def resolve(found: Dataset, context: ReadContext) -> dict[str, Split]:
    """Return train, test and unlabelled, as far as the source has examples for them."""
    parts = dict(found.parts)
    unlabelled = {"unlabelled": parts.pop("unlabelled")} if "unlabelled" in parts else {}
    if not parts:
        context.notes.append("The source has no labels, so there is nothing to train on.")
        return unlabelled
    if "train" not in parts:
        raise nothing_to_train_on(context)
    train = parts["train"]
    if "test" in parts:
        test = parts["test"]
        if val := parts.get("val"):
            note_skipped_validation(f"{len(val.positions):,} examples", context)
    elif "val" in parts:
        test = parts["val"]
        context.notes.append("The test split is the source's validation split.")
    else:
        train, test = _hold_out(train, context)
        missing = "labeled test split" if unlabelled else "test split"
        share = "10% of each class (at least one example)"
        context.notes.append(f"The source has no {missing}, so {share} was held out.")
    return {"train": train, "test": test, **unlabelled}


def note_skipped_validation(what: str, context: ReadContext) -> None:
    note = f"The source has a test split, so its validation split was skipped: {what}."
    context.notes.append(note)


def nothing_to_train_on(context: ReadContext) -> BadInput:
    cause = "All labeled examples are in a test or validation split, which is never trained on."
    remedy = "Add the training split. If this data is meant for training, rename it."
    return rejected(context.source, cause, remedy)


def permutation(count: int, *, seed: int) -> Int32Array:
    order = np.arange(count, dtype=np.int32)
    # NumPy promises that RandomState, unlike its newer generators, never changes its numbers.
    np.random.RandomState(seed).shuffle(order)
    return order


def _hold_out(part: Split, context: ReadContext) -> tuple[Split, Split]:
    order = permutation(len(part.numbers), seed=1)
    order = order[np.argsort(part.numbers[order], kind="stable")]
    held = np.zeros(len(order), bool)
    _, starts, counts = np.unique(part.numbers[order], return_index=True, return_counts=True)
    for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
        if count > 1:
            held[order[start : start + max(1, (count + 5) // 10)]] = True
    if not held.any():
        cause = "No class has two examples, so none can be held out for testing."
        raise rejected(context.source, cause, "Add examples, or a test split.")
    train, test = (
        replace(part, positions=part.positions[chosen], numbers=part.numbers[chosen])
        for chosen in (~held, held)
    )
    return train, test
