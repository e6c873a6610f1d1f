"""Scores a saved classifier on the MNIST sample, with none of the jobs' code."""

import json
import subprocess
import sys

from support import bundled
from tpuctl.data.public import catalog

_SCRIPT = """
import gzip, json, sys
import keras, numpy as np
read = lambda name, at: np.frombuffer(gzip.open(f"{sys.argv[2]}/{name}").read(), "u1", offset=at)
images = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1).astype("float32")
labels = read("t10k-labels-idx1-ubyte.gz", 8).astype("int32")
logits = keras.saving.load_model(sys.argv[1]).predict(images, batch_size=500, verbose=0)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, logits)
print(json.dumps({"accuracy": float((logits.argmax(1) == labels).mean()), "loss": float(loss)}))
"""


def scores(model, home):
    command = [sys.executable, "-c", _SCRIPT, model, catalog.SAMPLES / "mnist"]
    environment = bundled.environment(home, KERAS_BACKEND="jax")
    return json.loads(subprocess.check_output(command, env=environment))
