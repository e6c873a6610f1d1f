"""Train a small convolutional network on MNIST, across every host of the slice."""

import os
from typing import Any

from trainlib import flags, launch
from trainlib.host import is_rehearsal
from trainlib.job import Classifier
from trainlib.schedule import Recipe

FULL = Recipe(epochs=15, batch_size=128, learning_rate=2e-3)
REHEARSAL = Recipe(epochs=4, batch_size=64, learning_rate=6e-3, largest_batch=64)


def network(image_shape: tuple[int, ...], classes: int) -> Any:
    # Not at the top: Keras must load after trainlib has set it up, and --help need not wait.
    import keras

    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(image_shape),
            layers.Rescaling(1 / 255),
            layers.Conv2D(16, 5, strides=2, padding="same", activation="relu"),
            layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dropout(0.25),
            layers.Dense(classes, dtype="float32"),
        ],
        name="cnn",
    )


def main() -> None:
    options = flags.Options.from_flags(flags.parser("mnist", __doc__).parse_args())
    launch.main(Classifier(network, REHEARSAL if is_rehearsal(os.environ) else FULL, options))


if __name__ == "__main__":
    main()
