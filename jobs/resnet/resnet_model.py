"""The ResNets of He, Zhang, Ren and Sun (2015), with projection shortcuts.

Depth 50 is their ImageNet network, with each stride in the 3x3 convolution ("v1.5"). The other
depths are their narrow networks for CIFAR-10.
"""

from typing import Any

import keras
from keras import layers

_BOTTLENECK_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))
_MAX_SMALL_IMAGE_SIDE = 64


def resnet(image_shape: tuple[int, ...], classes: int, *, depth: int, first_stride: int) -> Any:
    """Only small images take `first_stride`. Large ones are always quartered first."""
    narrow = tuple((width, (depth - 2) // 6) for width in (16, 32, 64))
    block, stages = (_bottleneck, _BOTTLENECK_STAGES) if depth == 50 else (_basic, narrow)
    pixels = keras.Input(image_shape)
    x = layers.Rescaling(1 / 255)(pixels)
    if min(image_shape[:2]) > _MAX_SMALL_IMAGE_SIDE:
        x = layers.ReLU()(_convolve(x, stages[0][0], size=7, stride=2))
        x = layers.MaxPooling2D(3, strides=2, padding="same")(x)
    else:
        x = layers.ReLU()(_convolve(x, stages[0][0], size=3, stride=first_stride))
    for stage, (width, blocks) in enumerate(stages):
        for position in range(blocks):
            x = block(x, width, stride=2 if stage and not position else 1)
    x = layers.GlobalAveragePooling2D()(x)
    logits = layers.Dense(classes, dtype="float32")(x)
    return keras.Model(pixels, logits, name=f"resnet-{depth}")


def _basic(x: Any, width: int, *, stride: int) -> Any:
    branch = layers.ReLU()(_convolve(x, width, size=3, stride=stride))
    return _join(x, _convolve(branch, width, size=3), stride)


def _bottleneck(x: Any, width: int, *, stride: int) -> Any:
    branch = layers.ReLU()(_convolve(x, width, size=1))
    branch = layers.ReLU()(_convolve(branch, width, size=3, stride=stride))
    # A block that starts as the identity keeps large batches stable (Goyal and others, 2017).
    return _join(x, _convolve(branch, 4 * width, size=1, scale="zeros"), stride)


def _join(x: Any, branch: Any, stride: int) -> Any:
    if x.shape != branch.shape:
        x = _convolve(x, branch.shape[-1], size=1, stride=stride)
    return layers.ReLU()(layers.Add()([branch, x]))


def _convolve(x: Any, width: int, *, size: int, stride: int = 1, scale: str = "ones") -> Any:
    x = layers.Conv2D(width, size, strides=stride, padding="same", use_bias=False)(x)
    # With Keras's default of 0.99 the running statistics lag too far behind on a short schedule.
    return layers.BatchNormalization(momentum=0.8, gamma_initializer=scale)(x)
