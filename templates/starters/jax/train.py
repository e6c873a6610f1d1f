"""Trains a small classifier on every device of every host. Replace `batch` and the model."""

import argparse
import functools
import json
import os
import sys
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000)
# tpuctl uploads the checkpoint folder as the job runs, and restores it after a preemption.
parser.add_argument("--save-every", type=int, default=250)
args = parser.parse_args()

CHECKPOINT = Path(os.getenv("TPUCTL_CHECKPOINT_DIR", "tpuctl-runs/jax"), "state.npz")
METRICS = Path(os.getenv("TPUCTL_OUTPUT_DIR", "tpuctl-runs/jax"), "metrics.json")
IS_WORKER_0 = os.getenv("TPUCTL_WORKER_ID", "0") == "0"

if "JAX_COORDINATOR_ADDRESS" in os.environ:
    jax.distributed.initialize()
platform = jax.default_backend()  # TPU, else GPU, else CPU
if os.getenv("TPUCTL_ON_TPU") == "1" and platform != "tpu":
    sys.exit("This TPU host shows no TPU. Check that jax[tpu] is installed, and JAX_PLATFORMS.")
print(f"Training on {jax.device_count()} {platform} device(s) of {jax.process_count()} host(s).")
mesh = Mesh(jax.devices(), ("batch",))
by_example, replicated = NamedSharding(mesh, P("batch")), NamedSharding(mesh, P())


def batch(step):
    """Each host makes its own share. Seeded by the step, so a resumed run sees the same data."""
    random = np.random.default_rng([step, jax.process_index()])
    x = random.standard_normal((128 * jax.local_device_count(), 32), np.float32)
    y = x[:, :4].argmax(axis=1).astype(np.int32)
    return [jax.make_array_from_process_local_data(by_example, share) for share in (x, y)]


def loss_and_accuracy(params, x, y):
    logits = jax.nn.relu(x @ params["hidden"]) @ params["output"]
    loss = -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, 4)).sum(axis=1).mean()
    return loss, (logits.argmax(axis=1) == y).mean()


@functools.partial(jax.jit, out_shardings=replicated)
def update(params, x, y):
    gradients, _ = jax.grad(loss_and_accuracy, has_aux=True)(params, x, y)
    return jax.tree.map(lambda value, gradient: value - 0.1 * gradient, params, gradients)


def save(params, step):
    # Write and then rename, so that a preemption cannot leave half a checkpoint.
    partial = CHECKPOINT.with_suffix(".tmp.npz")
    partial.parent.mkdir(parents=True, exist_ok=True)
    np.savez(partial, step=step, **jax.device_get(params))
    partial.replace(CHECKPOINT)
    print(f"Saved step {step}.")


if CHECKPOINT.exists():
    params = dict(np.load(CHECKPOINT))
    start = int(params.pop("step"))
    print(f"Resumed from step {start}.")
else:
    random, start = np.random.default_rng(0), 0
    shapes = {"hidden": (32, 64), "output": (64, 4)}
    params = {name: 0.1 * random.standard_normal(s, np.float32) for name, s in shapes.items()}

for step in range(start + 1, args.steps + 1):
    params = jax.block_until_ready(update(params, *batch(step)))
    # After a SIGTERM on any host, this is true on all of them at the same step.
    stopping = multihost_utils.reached_preemption_sync_point(step)
    if IS_WORKER_0 and (stopping or step % args.save_every == 0 or step == args.steps):
        save(params, step)
    if stopping:
        sys.exit(143)

loss, accuracy = map(
    float, jax.jit(loss_and_accuracy)(params, *batch(0))
)  # no step trains on batch 0
if IS_WORKER_0:
    metrics = {"loss": loss, "accuracy": accuracy, "steps": max(start, args.steps)}
    METRICS.parent.mkdir(parents=True, exist_ok=True)
    METRICS.write_text(json.dumps({**metrics, "resumed_from_step": start}))
    print(f"Done: loss {loss:.3f}, accuracy {accuracy:.3f}.")
