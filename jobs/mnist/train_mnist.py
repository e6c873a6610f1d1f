"""Train a small convolutional network on digits or other small images, on every host."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

# On a host trainlib is beside this file. In a checkout it is one folder up.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from trainlib import flags
from trainlib.classifier.config import Classifier
from trainlib.host import is_simulated
from trainlib.training.schedule import Hyperparameters

DEFAULTS = Hyperparameters(epochs=15, batch_size=128, learning_rate=3e-3)
SHORT_SCHEDULE = Hyperparameters(epochs=4, batch_size=64, learning_rate=6e-3, max_batch_size=64)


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
    simulated = is_simulated(os.environ)
    args = flags.image_parser("mnist", __doc__).parse_args()
    build = partial(network, width=16 if simulated else 32)
    defaults = SHORT_SCHEDULE if simulated else DEFAULTS
    Classifier(args, build, defaults, encoded_size=32, augments=False).main()


if __name__ == "__main__":
    main()
