"""tf.train.CheckpointManager, as in TensorFlow's guide to training checkpoints."""

import numpy as np
import tensorflow as tf

tf.keras.utils.set_random_seed(0)
net = tf.keras.Sequential([tf.keras.Input((8,)), tf.keras.layers.Dense(5)])
optimizer = tf.keras.optimizers.Adam(0.1)
optimizer.build(net.trainable_variables)
x, y = tf.random.normal((64, 8)), tf.random.normal((64, 5))
batches = iter(tf.data.Dataset.from_tensor_slices((x, y)).repeat().batch(6))
state = tf.train.Checkpoint(step=tf.Variable(0), optimizer=optimizer, net=net, iterator=batches)
manager = tf.train.CheckpointManager(state, "./tf_ckpts", max_to_keep=2)
state.restore(manager.latest_checkpoint)

while int(state.step) < 20:
    inputs, targets = next(batches)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.abs(net(inputs) - targets))
    optimizer.apply(tape.gradient(loss, net.trainable_variables), net.trainable_variables)
    state.step.assign_add(1)
    if int(state.step) % 5 == 0:
        manager.save()
np.save("weights.npy", np.concatenate([weights.ravel() for weights in net.get_weights()]))
