"""Resizes a dataset's images to one small shape, and lays generated images out in a grid."""

import io
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from trainlib.data.manifest import Kind, Manifest
from trainlib.errors import JobError

Pixels = NDArray[np.uint8]

_MAX_UNSCALED_SIDE = 64
_DEFAULT_SIDE = 32
_GAP = 2


def shape_for(data: Manifest, size: int | None) -> tuple[int, ...]:
    if data.kind is Kind.ENCODED:
        return (size or _DEFAULT_SIDE, size or _DEFAULT_SIDE, 3)
    height, width, channels = data.image_shape
    if channels not in (1, 3):
        raise JobError(
            f"The images of {data.name} have {channels} channels, "
            "but this job requires 1 (grayscale) or 3 (RGB)."
        )
    if size or max(height, width) > _MAX_UNSCALED_SIDE:
        return (size or _DEFAULT_SIDE, size or _DEFAULT_SIDE, channels)
    return data.image_shape


def decode(content: bytes, data: Manifest, shape: tuple[int, ...]) -> Pixels:
    if data.kind is Kind.ENCODED:
        photo = Image.open(io.BytesIO(content))
        # A JPEG can be decoded at as little as an eighth of its size, several times as fast.
        photo.draft("RGB", (2 * shape[1], 2 * shape[0]))
        image = photo.convert("RGB")
    else:
        pixels = np.frombuffer(content, np.uint8).reshape(data.image_shape)
        if pixels.shape == shape:
            return pixels
        image = _image(pixels)
    return np.asarray(ImageOps.fit(image, (shape[1], shape[0]))).reshape(shape)


def grid(images: Pixels) -> bytes:
    """Return a PNG of a square number of images."""
    side = math.isqrt(len(images))
    framed = np.pad(images, ((0, 0), (_GAP, 0), (_GAP, 0), (0, 0)), constant_values=128)
    _, height, width, channels = framed.shape
    rows = framed.reshape(side, side, height, width, channels).swapaxes(1, 2)
    png = io.BytesIO()
    _image(rows.reshape(side * height, side * width, channels)[_GAP:, _GAP:]).save(png, "png")
    return png.getvalue()


def _image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
