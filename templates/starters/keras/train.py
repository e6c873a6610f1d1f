"""Trains a Keras 3 model with JAX, on every device of every host. Replace `batches` and `model`."""

import argparse
import itertools
import json
import os
import sys
from pathlib import Path

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np
from jax.experimental import multihost_utils

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000)
# tpuctl uploads the checkpoint folder as the job runs, and restores it after a preemption.
parser.add_argument("--save-every", type=int, default=250)
args = parser.parse_args()

CHECKPOINT = Path(os.getenv("TPUCTL_CHECKPOINT_DIR", "tpuctl-runs/keras"), "state.npz")
METRICS = Path(os.getenv("TPUCTL_OUTPUT_DIR", "tpuctl-runs/keras"), "metrics.json")
IS_WORKER_0 = os.getenv("TPUCTL_WORKER_ID", "0") == "0"

if "JAX_COORDINATOR_ADDRESS" in os.environ:
    jax.distributed.initialize()
platform = jax.default_backend()  # TPU, else GPU, else CPU
if os.getenv("TPUCTL_ON_TPU") == "1" and platform != "tpu":
    sys.exit("This TPU host shows no TPU. Check that jax[tpu] is installed, and JAX_PLATFORMS.")
print(f"Training on {jax.device_count()} {platform} device(s) of {jax.process_count()} host(s).")
keras.utils.set_random_seed(0)  # the same first weights on every host
keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))


def batches(first):
    """Each host makes its own share. Seeded by the step, so a resumed run sees the same data."""
    for step in itertools.count(first):
        random = np.random.default_rng([step, jax.process_index()])
        x = random.standard_normal((128 * jax.local_device_count(), 32), np.float32)
        yield x, x[:, :4].argmax(axis=1)


model = keras.Sequential(
    [keras.Input((32,)), keras.layers.Dense(64, activation="relu"), keras.layers.Dense(4)]
)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
model.optimizer.build(model.trainable_variables)
state = model.variables + model.optimizer.variables


def save(step):
    # model.save_weights would have to be called on every host. Reading the values need not be.
    partial = CHECKPOINT.with_suffix(".tmp.npz")
    partial.parent.mkdir(parents=True, exist_ok=True)
    np.savez(partial, *(variable.numpy() for variable in state))
    # Renamed only now, so that a preemption cannot leave half a checkpoint.
    partial.replace(CHECKPOINT)
    print(f"Saved step {step}.")


if CHECKPOINT.exists():
    for variable, value in zip(state, np.load(CHECKPOINT).values(), strict=True):
        variable.assign(value)
    print(f"Resumed from step {model.optimizer.iterations.numpy()}.")
start = int(model.optimizer.iterations.numpy())

for iteration, done in enumerate(range(start, args.steps, args.save_every)):
    steps = min(args.save_every, args.steps - done)
    model.fit(batches(done + 1), steps_per_epoch=steps, shuffle=False, verbose=0)
    if IS_WORKER_0:
        save(done + steps)
    # After a SIGTERM on any host, this is true on all of them at the same iteration.
    if multihost_utils.reached_preemption_sync_point(iteration):
        sys.exit(143)

loss, accuracy = model.evaluate(batches(0), steps=1, verbose=0)  # no step trains on batch 0
if IS_WORKER_0:
    metrics = {"loss": loss, "accuracy": accuracy, "steps": max(start, args.steps)}
    METRICS.parent.mkdir(parents=True, exist_ok=True)
    METRICS.write_text(json.dumps({**metrics, "resumed_from_step": start}))
    print(f"Done: loss {loss:.3f}, accuracy {accuracy:.3f}.")
