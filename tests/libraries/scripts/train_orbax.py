"""Orbax's CheckpointManager on several hosts: sharded, asynchronous, and saving on SIGTERM."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.distributed.initialize()
sharding = NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows"))


def initial():
    return {"weights": jax.random.normal(jax.random.key(0), (8, 4)), "momentum": jnp.zeros((8, 4))}


def update(state, step):
    x = jax.random.normal(jax.random.key(step), (16, 8))
    gradient = jax.grad(lambda w: jnp.mean((x @ w - jnp.sin(x[:, :4])) ** 2))(state["weights"])
    momentum = 0.9 * state["momentum"] + gradient
    return {"weights": state["weights"] - 1e-3 * momentum, "momentum": momentum}


state = jax.jit(initial, out_shardings=sharding)()
train_step = jax.jit(update, out_shardings=sharding)
options = ocp.CheckpointManagerOptions(max_to_keep=2, save_interval_steps=50)
with ocp.CheckpointManager(os.environ["TPUCTL_CHECKPOINT_URL"], options=options) as manager:
    start = 0
    if (latest := manager.latest_step()) is not None:
        state, start = manager.restore(latest, args=ocp.args.StandardRestore(state)), latest + 1
    for step in range(start, 160):
        state = train_step(state, step)
        manager.save(step, args=ocp.args.StandardSave(state))
        if manager.reached_preemption(step):
            manager.wait_until_finished()
            sys.exit(0)

weights = multihost_utils.process_allgather(state["weights"], tiled=True)
if jax.process_index() == 0:
    np.save("weights.npy", weights)
