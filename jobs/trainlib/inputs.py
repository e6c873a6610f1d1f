"""This host's share of the examples, read from local TFRecord files by tf.data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainlib.manifest import Portion

_SHUFFLE_BUFFER = 20_000
PADDING = -1


@dataclass(frozen=True)
class Batch:
    """Rows that only fill up the batch have the label PADDING."""

    images: NDArray[np.uint8]
    labels: NDArray[np.int32]


@dataclass(frozen=True)
class Reader:
    paths: Sequence[Path]
    portion: Portion
    image_shape: tuple[int, ...]

    def shuffled(self, batch_size: int, *, seed: int, skip_batches: int) -> Iterator[Batch]:
        """Yield batches for ever. A resumed run gets just those it would have had next."""
        # Skipping reads what it skips, which is quick for data of MNIST's size.
        passes = self._records().shuffle(_SHUFFLE_BUFFER, seed=seed).repeat()
        return self._decoded(passes.batch(batch_size).skip(skip_batches))

    def once(self, batch_size: int, *, batches: int) -> list[Batch]:
        """Return each example once, padded to `batches` full batches: hosts must keep in step."""
        images = np.zeros((batches, batch_size, *self.image_shape), np.uint8)
        labels = np.full((batches, batch_size), PADDING, np.int32)
        for index, batch in enumerate(self._decoded(self._records().batch(batch_size))):
            images[index, : len(batch.labels)] = batch.images
            labels[index, : len(batch.labels)] = batch.labels
        return [Batch(*pair) for pair in zip(images, labels, strict=True)]

    def _records(self) -> Any:
        records = tf.data.TFRecordDataset([str(path) for path in self.paths])
        share = records.shard(self.portion.stride, self.portion.offset)
        # A file cut at the end of a record would otherwise pass for a whole one.
        return share.apply(tf.data.experimental.assert_cardinality(self.portion.count))

    def _decoded(self, batches: Any) -> Iterator[Batch]:
        features = {
            "image": tf.io.FixedLenFeature((), tf.string),
            "label": tf.io.FixedLenFeature((), tf.int64),
        }

        def decode(records: Any) -> tuple[Any, Any]:
            parsed = tf.io.parse_example(records, features)
            pixels = tf.io.decode_raw(parsed["image"], tf.uint8)
            return tf.reshape(pixels, (-1, *self.image_shape)), tf.cast(parsed["label"], tf.int32)

        # Nothing here is tunable, and closing an iterator can wait many seconds for the tuner's
        # thread to wake: more than a preempted host has.
        options = tf.data.Options()
        options.autotune.enabled = False
        decoded = batches.map(decode).prefetch(4).with_options(options)
        return (Batch(*pair) for pair in decoded.as_numpy_iterator())
