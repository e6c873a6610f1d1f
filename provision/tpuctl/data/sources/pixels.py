"""Works out the height, width and channel order of a flat row of pixels."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpuctl.data import limits
from tpuctl.data.errors import rejected
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import ReadContext
from tpuctl.errors import BadInput

MIN_PIXELS = 16
SHAPE_HINT = "If the images are not square, add `data convert --shape HEIGHTxWIDTH`."


@dataclass(frozen=True)
class Shape:
    height: int
    width: int
    channels: int
    planar: bool | None = False
    """Whether all red values come first, then green and blue. None if not known yet."""

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    def images(self, rows: NDArray[Any]) -> NDArray[Any]:
        if self.planar:
            return rows.reshape(-1, self.channels, self.height, self.width).transpose(0, 2, 3, 1)
        return rows.reshape(-1, self.height, self.width, self.channels)


def parse(text: str) -> Shape:
    match [int(it) if it.isdecimal() else 0 for it in re.split(r"\s*[xX,]\s*", text.strip())]:
        case [height, width]:
            shape = Shape(height, width, 1)
        case [height, width, 1 | 3 as channels]:
            shape = Shape(height, width, channels)
        case [1 | 3 as channels, height, width]:
            shape = Shape(height, width, channels, planar=True)
        case _:
            shape = Shape(0, 0, 0)
    if not shape.size or max(shape.height, shape.width) > limits.MAX_ARRAY_SIDE:
        raise BadInput(
            f"{text!r} is not a valid --shape.",
            cause=f"Height and width must be 1 to {limits.MAX_ARRAY_SIDE:,}, and channels 1 or 3.",
            remedy="Write it like 28x20 or 32x32x3, or 3x32x32 for channels first.",
        )
    return shape


def shape_of(count: int, context: ReadContext) -> Shape | None:
    """Return the shape of an image of this many values: the user's, or else a square one."""
    if context.shape:
        return shape if (shape := parse(context.shape)).size == count else None
    for channels in (1, 3):
        side = math.isqrt(max(0, count) // channels)
        if side * side * channels == count and side * side >= MIN_PIXELS:
            return Shape(side, side, channels, None if channels == 3 else False)
    return None


def expected(context: ReadContext) -> str:
    return f"an image of {context.shape}" if context.shape else "a square image"


def with_channel_order(shape: Shape, rows: NDArray[Any], file: File, context: ReadContext) -> Shape:
    """Choose channels first or last: in the right order, neighboring pixels are similar."""
    if shape.planar is not None:
        return shape
    if max(shape.height, shape.width) > limits.MAX_ARRAY_SIDE:
        cause = f"Its images have more than {limits.MAX_ARRAY_SIDE:,} pixels a side."
        raise rejected(file.where, cause, "Save them as image files.")
    sample = np.nan_to_num(rows[:256].astype(np.float32)).clip(0, 255)
    roughness = {it: _roughness(replace(shape, planar=it).images(sample)) for it in (False, True)}
    planar = roughness[True] < 0.9 * roughness[False]
    side = f"{shape.height}x{shape.width}"
    order, other = (
        ("all red, then all green, then all blue", f"{side}x3")
        if planar
        else ("red, green and blue for each pixel", f"3x{side}")
    )
    context.notes.append(
        f"The rows of {file.name} were read as {order}. "
        f"For the other order, add `data convert --shape {other}`."
    )
    return replace(shape, planar=planar)


def _roughness(images: NDArray[Any]) -> float:
    return sum(float(np.abs(np.diff(images, axis=axis)).mean()) for axis in (1, 2))
