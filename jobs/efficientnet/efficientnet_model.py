"""Keras's EfficientNet (Tan and Le, 2019), with a dense head and support for small gray images."""

from typing import Any

import keras
from keras import layers

from trainlib.errors import JobError

_MIN_SIDE = 32


def efficientnet(
    image_shape: tuple[int, ...], classes: int, *, variant: str, pretrained: bool
) -> Any:
    pixels = keras.Input(image_shape)
    x = _as_rgb(_padded(pixels))
    # It scales the pixels itself.
    body = getattr(keras.applications, f"EfficientNet{variant.upper()}")(
        include_top=False,
        weights="imagenet" if pretrained else None,
        input_shape=x.shape[1:],
        pooling="avg",
    )
    for layer in body.layers:
        if isinstance(layer, layers.BatchNormalization):
            # At 0.99 the running statistics lag so far that a short run scores at chance level.
            layer.momentum = 0.8
    x = layers.Dense(1024, activation="relu")(body(x))
    x = layers.Dropout(0.5)(x)
    logits = layers.Dense(classes, dtype="float32")(x)
    return keras.Model(pixels, logits, name=f"efficientnet-{variant}")


def _padded(x: Any) -> Any:
    missing = [max(_MIN_SIDE - side, 0) for side in x.shape[1:3]]
    margins = tuple((each // 2, each - each // 2) for each in missing)
    return layers.ZeroPadding2D(margins)(x) if any(missing) else x


def _as_rgb(x: Any) -> Any:
    channels = x.shape[-1]
    if channels not in (1, 3):
        raise JobError(
            f"EfficientNet takes grayscale or RGB images, but these have {channels} channels. "
            "The resnet job takes any number."
        )
    return layers.Concatenate()([x, x, x]) if channels == 1 else x
