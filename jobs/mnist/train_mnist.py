"""Train a small convolutional network on digits or other small images, across the whole slice."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

# On a host trainlib is beside this file. In a checkout it is one folder up.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from trainlib import flags, launch
from trainlib.host import is_rehearsal
from trainlib.job import Classifier
from trainlib.schedule import Recipe

FULL = Recipe(epochs=15, batch_size=128, learning_rate=3e-3)
REHEARSAL = Recipe(epochs=4, batch_size=64, learning_rate=6e-3, largest_batch=64)


def network(image_shape: tuple[int, ...], classes: int, *, width: int) -> Any:
    # Not at the top: Keras must load after trainlib has set it up, and --help need not wait.
    import keras

    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(image_shape),
            layers.Rescaling(1 / 255),
            layers.Conv2D(width, 5, strides=2, padding="same", activation="relu"),
            layers.Conv2D(2 * width, 3, strides=2, padding="same", activation="relu"),
            layers.Flatten(),
            layers.Dense(8 * width, activation="relu"),
            layers.Dropout(0.25),
            layers.Dense(classes, dtype="float32"),
        ],
        name="cnn",
    )


def main() -> None:
    rehearsal = is_rehearsal(os.environ)
    chosen = flags.image_parser("mnist", __doc__).parse_args()
    launch.main(
        Classifier(
            partial(network, width=16 if rehearsal else 32),
            REHEARSAL if rehearsal else FULL,
            flags.Options.from_flags(chosen),
            flags.ImageOptions.from_flags(chosen),
            encoded_size=32,
            augments=False,
        )
    )


if __name__ == "__main__":
    main()
