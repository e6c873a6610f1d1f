"""The converter that people write for themselves. It neither shuffles nor checks anything.

Prints the number of records, and the seconds that they took without the imports.
"""

import gzip
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf


def idx(folder: Path) -> Iterator[tuple[bytes, int]]:
    for split in ("train", "t10k"):
        pixels = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
        for at, label in enumerate(labels[8:]):
            yield pixels[16 + at * 784 : 16 + (at + 1) * 784], label


def photos(folder: Path) -> Iterator[tuple[bytes, int]]:
    for label, each in enumerate(sorted(folder.iterdir())):
        for path in each.iterdir():
            yield path.read_bytes(), label


def main(source: Path, out: Path) -> None:
    began, count = time.perf_counter(), 0
    read = idx if any(source.glob("*-ubyte.gz")) else photos
    out.mkdir()
    with tf.io.TFRecordWriter(str(out / "all.tfrecord")) as writer:
        for image, label in read(source):
            feature = {
                "image": tf.train.Feature(bytes_list=tf.train.BytesList(value=[image])),
                "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[label])),
            }
            example = tf.train.Example(features=tf.train.Features(feature=feature))
            writer.write(example.SerializeToString())
            count += 1
    print(count, time.perf_counter() - began)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
