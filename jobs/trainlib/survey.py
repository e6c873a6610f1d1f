"""Finds out what a data set holds: from its manifest, or from files in ImageNet's usual layout."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from trainlib import manifest, storage
from trainlib.errors import JobError
from trainlib.manifest import Kind, Manifest, Shard, Split
from trainlib.records import ahead, unframe

_LABEL = "image/class/label"


def describe(
    source: storage.Source,
    url: str,
    *,
    process: int = 0,
    processes: int = 1,
    gather: Callable[[bytes], Sequence[bytes]] = lambda own: [own],
) -> Manifest:
    """Every host must call this, as they share the work of counting."""
    try:
        return Manifest.parse(source.read(manifest.FILE_NAME))
    except storage.Missing:
        sizes = source.sizes()
    train, validation = (
        sorted(name for name in sizes if name.startswith(prefix))
        for prefix in ("train-", "validation-")
    )
    if not (train and validation):
        raise JobError(
            f"{url} has no {manifest.FILE_NAME}, nor TFRecord files named train-* and "
            "validation-* as ImageNet's are. `tpuctl data convert` makes a data set of raw files."
        )
    # Counting ImageNet's training files would mean reading 140 GB before every attempt.
    counted = [train[0], *validation]
    own = np.zeros((len(counted), 3), np.int64)
    mine = counted[process::processes]
    for row, tally in enumerate(ahead(lambda name: _tally(source, name), mine, by=8)):
        own[process + row * processes] = tally
    tallies = np.sum([np.frombuffer(each, np.int64) for each in gather(own.tobytes())], axis=0)
    first, *counts = tallies[::3].tolist()
    # ImageNet's own labels start from 1, and many sets made in its layout start from 0.
    lowest, highest = 0 if 0 in tallies[1::3] else 1, int(tallies[2::3].max())
    per_byte = first / sizes[train[0]]
    estimates = (Shard(name, max(round(sizes[name] * per_byte), 1), True) for name in train)
    return Manifest(
        name="imagenet-layout",
        image_shape=(),
        classes=tuple(str(label) for label in range(lowest, highest + 1)),
        train=Split(tuple(estimates)),
        test=Split(tuple(map(Shard, validation, counts))),
        kind=Kind.ENCODED,
        label_feature=_LABEL,
        first_label=lowest,
    )


def _tally(source: storage.Source, name: str) -> tuple[int, int, int]:
    """Return the number of a file's records, and their lowest and highest label."""
    records = unframe(source.read(name), name)
    if not records:
        raise JobError(f"The data's {name} is empty.")
    try:
        labels = tf.io.parse_example(records, {_LABEL: tf.io.FixedLenFeature((), tf.int64)})
    except tf.errors.InvalidArgumentError as error:
        raise JobError(
            f"The data has no {manifest.FILE_NAME}, so it was taken for ImageNet's layout, but the "
            f"records of {name} have no {_LABEL!r}. `tpuctl data inspect` shows what they hold."
        ) from error
    numbers = labels[_LABEL].numpy()
    return len(records), int(numbers.min()), int(numbers.max())
