"""Reads one epoch of 224-pixel random crops, and prints the images per second of CPU time."""

import itertools
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import tensorflow as tf
from google.oauth2.credentials import Credentials

from trainlib import storage, survey
from trainlib.decoding import Decoder
from trainlib.inputs import Images
from trainlib.manifest import Manifest

BATCH, SHAPE = 64, (224, 224, 3)


def job(source: storage.Source, data: Manifest) -> Iterator[Any]:
    return Images(source, data, SHAPE, "crop").training(BATCH, seed=0, first_step=0)


def plain(source: storage.Source, data: Manifest) -> Iterator[Any]:
    fitted = Decoder(data, SHAPE, "random", "label").fitted
    features = {
        "image/encoded": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
    }

    def decode(record: Any) -> tuple[Any, Any]:
        parsed = tf.io.parse_single_example(record, features)
        image = fitted(parsed["image/encoded"], tf.random.uniform([2], 0, 2**30, tf.int32))
        return tf.image.random_flip_left_right(image), parsed["label"]

    files = map(str, source.fetch([shard.file for shard in data.train.shards]))
    records = tf.data.TFRecordDataset(list(files)).repeat().shuffle(1024)
    batches = records.map(decode, tf.data.AUTOTUNE).batch(BATCH).prefetch(2)
    yield from batches.as_numpy_iterator()


def main(how: str, url: str, scratch: Path) -> None:
    # A host asks its metadata server, and this machine has none.
    login = Credentials(os.environ["CLOUDSDK_AUTH_ACCESS_TOKEN"]), None
    with mock.patch("google.auth.default", return_value=login):
        source = storage.open_source(url, scratch, cache_bytes=0)
    data = survey.describe(source, url)
    steps, began = data.train.count // BATCH, time.process_time()
    for _ in itertools.islice({"job": job, "plain": plain}[how](source, data), steps):
        pass
    print(steps * BATCH / (time.process_time() - began), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2], Path(folder))
