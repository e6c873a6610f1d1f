"""Keras's BackupAndRestore, which overwrites its two files in turn and deletes them at the end."""

import keras
import numpy as np

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
x, y = random.normal(size=(64, 8)), random.normal(size=(64, 1))
model = keras.Sequential(
    [keras.Input((8,)), keras.layers.Dense(16, activation="relu"), keras.layers.Dense(1)]
)
model.compile(keras.optimizers.Adam(1e-2), loss="mse")
backup = keras.callbacks.BackupAndRestore(backup_dir="backup")
model.fit(x, y, batch_size=8, epochs=4, shuffle=False, callbacks=[backup])
np.save("weights.npy", np.concatenate([weights.ravel() for weights in model.get_weights()]))
