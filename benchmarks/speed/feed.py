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

from trainlib.classifier.decoding import Decoder
from trainlib.classifier.inputs import ImageInputs
from trainlib.data import storage
from trainlib.data.manifest import Manifest

BATCH, SHAPE = 64, (224, 224, 3)


def job(source: storage.Source, data: Manifest) -> Iterator[Any]:
    return ImageInputs(source, data, SHAPE, "crop").training(BATCH, seed=0, first_step=0)


def plain(source: storage.Source, data: Manifest) -> Iterator[Any]:
    resized_image = Decoder(data, SHAPE, "random", "label").resized_image
    features = {
        "image/encoded": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
    }

    def decode(record: Any) -> tuple[Any, Any]:
        parsed = tf.io.parse_single_example(record, features)
        image = resized_image(parsed["image/encoded"], tf.random.uniform([2], 0, 2**30, tf.int32))
        return tf.image.random_flip_left_right(image), parsed["label"]

    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, shard.file) for shard in data.train.shards]
        for file in files:
            file.write_bytes(source.read(file.name))
        records = tf.data.TFRecordDataset(list(map(str, files))).repeat().shuffle(1024)
        batches = records.map(decode, tf.data.AUTOTUNE).batch(BATCH).prefetch(2)
        yield from batches.as_numpy_iterator()


def main(how: str, url: str, scratch: Path) -> None:
    # A host asks its metadata server, and this machine has none.
    login = Credentials(os.environ["CLOUDSDK_AUTH_ACCESS_TOKEN"]), None
    with mock.patch("google.auth.default", return_value=login):
        source = storage.open_source(url, scratch, cache_bytes=0)
    data = Manifest.parse(source.read("manifest.json"))
    steps, began = data.train.count // BATCH, time.process_time()
    for _ in itertools.islice({"job": job, "plain": plain}[how](source, data), steps):
        pass
    print(steps * BATCH / (time.process_time() - began), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2], Path(folder))
