"""What a bundled job hands to the library."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trainlib.flags import ImageOptions, Options
from trainlib.schedule import Recipe


@dataclass(frozen=True)
class Classifier:
    """`build` takes the image shape and the number of classes, and returns a Keras model.

    The model takes pixels from 0 to 255 and gives float32 logits. It must not end in softmax:
    on JAX, Keras clips probabilities, and training can stall. `adapt` may change how the
    model in training computes, but not what; the model that is saved never passes through it.
    """

    build: Callable[[tuple[int, ...], int], Any]
    recipe: Recipe
    options: Options
    images: ImageOptions
    # The side to which JPEG and PNG images are brought, unless --image-size says otherwise.
    encoded_size: int
    augments: bool = True
    adapt: Callable[[Any], None] | None = None
