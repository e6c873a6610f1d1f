"""Classifier: what an image classification job defines. It loads no framework, for --help."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from trainlib import launch
from trainlib.training.schedule import Hyperparameters


@dataclass(frozen=True)
class Classifier:
    args: argparse.Namespace
    """From `flags.image_parser`."""
    build: Callable[[tuple[int, ...], int], Any]
    """Takes the image shape and the number of classes, and returns a Keras model.

    The model takes pixels from 0 to 255 and gives float32 logits. It must not end in softmax:
    on JAX, Keras clips probabilities, and training can stall.
    """
    defaults: Hyperparameters
    encoded_size: int
    """The default --image-size for JPEG and PNG images."""
    augments: bool = True
    adapt: Callable[[Any], None] | None = None
    """Speeds up the model for training, without changing its results. Not applied to the export."""

    def main(self) -> NoReturn:
        launch.main(self.args, "trainlib.classifier.train", self)
