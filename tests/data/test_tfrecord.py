import json
import subprocess
import sys

import pytest

from support import bundled
from tpuctl.data import idx, mnist, tfrecord

WRITE_AND_READ_WITH_TENSORFLOW = """
import glob, json, sys
import tensorflow as tf

with tf.io.TFRecordWriter("theirs") as writer:
    for number in json.loads(sys.argv[1]):
        example = tf.train.Example()
        example.features.feature["number"].int64_list.value.append(number)
        example.features.feature["blob"].bytes_list.value.append(b"x" * (number % 20000))
        writer.write(example.SerializeToString(deterministic=True))

for record in tf.data.TFRecordDataset(glob.glob(sys.argv[2] + "/test-*")).as_numpy_iterator():
    feature = tf.train.Example.FromString(record).features.feature
    print(feature["label"].int64_list.value[0], feature["image"].bytes_list.value[0].hex())
"""


def test_the_order_of_the_features_does_not_change_the_bytes():
    assert tfrecord.encode({"a": 1, "b": b"x"}) == tfrecord.encode({"b": b"x", "a": 1})


@pytest.mark.slow
def test_tensorflow_writes_the_same_bytes_and_reads_our_shards(tmp_path):
    numbers = [0, 1, 127, 128, 16384, 2**63 - 1, -1, -(2**63)]
    examples = [{"number": number, "blob": b"x" * (number % 20000)} for number in numbers]
    tfrecord.write(tmp_path / "ours", examples)
    arguments = [json.dumps(numbers), bundled.sample(tmp_path)]

    read = subprocess.check_output(
        [sys.executable, "-c", WRITE_AND_READ_WITH_TENSORFLOW, *arguments],
        cwd=tmp_path,
        env=bundled.environment(tmp_path),
        text=True,
    )

    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    images = idx.read(mnist.SAMPLE / "t10k-images-idx3-ubyte.gz")
    labels = idx.read(mnist.SAMPLE / "t10k-labels-idx1-ubyte.gz")
    expected = [f"{label} {images.item(at).hex()}" for at, label in enumerate(labels.values)]
    assert sorted(read.splitlines()) == sorted(expected)
