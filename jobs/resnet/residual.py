"""The ResNet for small images of He, Zhang, Ren and Sun (2015), with projection shortcuts."""

from typing import Any

import keras
from keras import layers

_STAGE_WIDTHS = (16, 32, 64)


def resnet(image_shape: tuple[int, ...], classes: int, *, depth: int, first_stride: int) -> Any:
    pixels = keras.Input(image_shape)
    x = layers.Rescaling(1 / 255)(pixels)
    x = layers.ReLU()(_convolve(x, _STAGE_WIDTHS[0], size=3, stride=first_stride))
    for width in _STAGE_WIDTHS:
        for _ in range((depth - 2) // 6):
            x = _block(x, width)
    x = layers.GlobalAveragePooling2D()(x)
    logits = layers.Dense(classes, dtype="float32")(x)
    return keras.Model(pixels, logits, name=f"resnet-{depth}")


def _block(x: Any, width: int) -> Any:
    """A block that widens the features also halves their height and width."""
    stride = 1 if x.shape[-1] == width else 2
    shortcut = x if stride == 1 else _convolve(x, width, size=1, stride=stride)
    x = layers.ReLU()(_convolve(x, width, size=3, stride=stride))
    x = _convolve(x, width, size=3, stride=1)
    return layers.ReLU()(layers.Add()([x, shortcut]))


def _convolve(x: Any, width: int, *, size: int, stride: int) -> Any:
    x = layers.Conv2D(width, size, strides=stride, padding="same", use_bias=False)(x)
    # With Keras's default of 0.99 the running statistics lag too far behind on a short schedule.
    return layers.BatchNormalization(momentum=0.8)(x)
