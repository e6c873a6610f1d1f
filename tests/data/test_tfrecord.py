import json
import subprocess
import sys

import pytest

from data import made
from support import bundled, tfrecords
from tpuctl.data.public import catalog
from tpuctl.data.tfrecord import writer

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


@pytest.mark.parametrize("keys", [("image", "label"), ("text", "index")])
def test_the_fast_recorder_writes_the_same_bytes(keys):
    record = writer.BatchEncoder(*keys)

    for size in (0, 1, *range(80, 135), *range(16330, 16390)):
        for number in (0, 127, 128, 2**40):
            example = {keys[0]: b"x" * size, keys[1]: number}
            framed = tfrecords.frame(tfrecords.encode(example))
            assert record([b"x" * size] * 2, [number] * 2) == framed * 2


@pytest.mark.slow
def test_tensorflow_writes_the_same_bytes_and_reads_our_shards(tmp_path):
    numbers = [0, 1, 127, 128, 16384, 2**63 - 1, -1, -(2**63)]
    examples = [{"number": number, "blob": b"x" * (number % 20000)} for number in numbers]
    tfrecords.write(tmp_path / "ours", examples)
    arguments = [json.dumps(numbers), bundled.sample(tmp_path)]

    read = subprocess.check_output(
        [sys.executable, "-c", WRITE_AND_READ_WITH_TENSORFLOW, *arguments],
        cwd=tmp_path,
        env=bundled.environment(tmp_path),
        text=True,
    )

    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    expected = [
        f"{label} {it.hex()}" for it, label in made.idx_examples(catalog.SAMPLES / "mnist", "t10k")
    ]
    assert sorted(read.splitlines()) == sorted(expected)
