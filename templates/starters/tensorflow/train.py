"""Trains a tf-keras model. On a pod, this one program on worker 0 drives every host."""

import argparse
import json
import os
import signal
import sys
import threading
from pathlib import Path

import tensorflow as tf
import tf_keras as keras

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--save-every", type=int, default=250)
args = parser.parse_args()

METRICS = Path(os.getenv("TPUCTL_OUTPUT_DIR", "tpuctl-runs/tensorflow"), "metrics.json")
# tpuctl saves the folder as of one instant, so a checkpoint's several files cannot get out of step.
checkpoints = os.getenv("TPUCTL_CHECKPOINT_DIR", "tpuctl-runs/tensorflow") + "/state"

if name := os.getenv("TPU_NAME"):
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
    if name != "local":
        tf.config.experimental_connect_to_cluster(resolver)
        # A pod's servers write the checkpoints, and they cannot see this host's disk.
        checkpoints = os.getenv("TPUCTL_CHECKPOINT_URL", checkpoints).rstrip("/")
if name and tf.config.list_logical_devices("TPU"):
    tf.tpu.experimental.initialize_tpu_system(resolver)
    strategy = tf.distribute.TPUStrategy(resolver)
elif os.getenv("TPUCTL_ON_TPU") == "1":
    sys.exit("This TPU host shows no TPU. Check that setup did not install another TensorFlow.")
else:
    strategy = tf.distribute.MirroredStrategy()  # the GPUs, else the CPU
print(f"Training on {strategy.num_replicas_in_sync} device(s) with {type(strategy).__name__}.")


def batch(step):
    """Only TensorFlow operations, which a pod's servers can run. Seeded by the step."""
    x = tf.random.stateless_normal((128 * strategy.num_replicas_in_sync, 32), seed=[step, 0])
    return x, tf.argmax(x[:, :4], axis=1, output_type=tf.int32)


with strategy.scope():
    model = keras.Sequential(
        [keras.Input((32,)), keras.layers.Dense(64, activation="relu"), keras.layers.Dense(4)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
    model.optimizer.build(model.trainable_variables)
    # The manager names a checkpoint as the latest only when all its files are written.
    state = tf.train.Checkpoint(model=model, optimizer=model.optimizer)
    manager = tf.train.CheckpointManager(state, checkpoints, max_to_keep=2)
    if manager.restore_or_initialize():
        print(f"Resumed from step {model.optimizer.iterations.numpy()}.")
start = int(model.optimizer.iterations.numpy())

stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
stopper = keras.callbacks.LambdaCallback(
    on_batch_end=lambda batch, logs: setattr(model, "stop_training", stopping.is_set())
)
for done in range(start, args.steps, args.save_every):
    steps = tf.data.Dataset.range(done + 1, min(done + args.save_every, args.steps) + 1)
    model.fit(steps.map(batch), callbacks=[stopper], verbose=0)
    step = int(model.optimizer.iterations.numpy())
    manager.save(step)
    print(f"Saved step {step}.")
    if stopping.is_set():
        sys.exit(143)

loss, accuracy = model.evaluate(tf.data.Dataset.range(1).map(batch), verbose=0)  # an unseen batch
metrics = {"loss": loss, "accuracy": accuracy, "steps": max(start, args.steps)}
METRICS.parent.mkdir(parents=True, exist_ok=True)
METRICS.write_text(json.dumps({**metrics, "resumed_from_step": start}))
print(f"Done: loss {loss:.3f}, accuracy {accuracy:.3f}.")
