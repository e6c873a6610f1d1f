"""Checks one image file, and gives it as upright pixels or as bytes that TensorFlow decodes."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tpuctl.data import limits
from tpuctl.data.sources.files import File, unreadable
from tpuctl.errors import BadInput

SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*", re.S
)

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")
_SCAN, _END = b"\xff\xda", b"\xff\xd9"
_GREY = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L")


def shape(file: File) -> tuple[int, int, int]:
    """Return the upright height, width and channels."""
    with _opened(file) as (image, _):
        width, height = image.size
        # Pillow turns a TIFF as it opens it.
        if _orientation(image) in (5, 6, 7, 8) and image.format != "TIFF":
            width, height = height, width
        return height, width, 1 if image.mode in _GREY else 3


def raw(file: File, channels: int) -> bytes:
    with _opened(file) as (image, _):
        return _plain(image).convert("L" if channels == 1 else "RGB").tobytes()


def encoded(file: File) -> bytes:
    """Return the file itself where that will do, since encoding again costs time and detail."""
    with _opened(file) as (image, content):
        is_jpeg = image.format in ("JPEG", "MPO")
        plain = image.mode in ("L", "RGB") and "transparency" not in image.info
        # TensorFlow insists on a JPEG's end mark, which Pillow can do without.
        closed = is_jpeg and (content.endswith(_END) or content.rfind(_END) > content.rfind(_SCAN))
        if plain and (closed or image.format == "PNG") and _orientation(image) == 1:
            if is_jpeg:
                _skip_sound_scan(image, content)
            # At an eighth of the size, a JPEG is still read to its end, in far less time.
            image.draft("L", (1, 1))
            image.load()
            return content
        result, upright = io.BytesIO(), _plain(image)
        upright.info.clear()
        if is_jpeg:
            upright.save(result, "JPEG", quality=95, subsampling=0)
        else:
            upright.save(result, "PNG", compress_level=3)
        return result.getvalue()


def _skip_sound_scan(image: Image.Image, content: bytes) -> None:
    """Leave the decoder only the headers, if the rest could not make it fail.

    libjpeg takes any bits for coefficients, with a warning at most. Past the headers it fails only
    at a stray marker or at the file's end, and looking for those is ten times as fast as decoding.
    """
    stream = getattr(image, "fp", None)
    if image.info.get("progressive") or not isinstance(stream, io.BytesIO):
        return
    # Pillow has read up to the first scan's data.
    scan = np.frombuffer(content, np.uint8, offset=stream.tell())
    codes = scan[np.flatnonzero(scan[:-1] == 0xFF) + 1]
    is_stuffing_or_restart = (codes == 0) | (codes & 0xF8 == 0xD0)
    if codes[~is_stuffing_or_restart][:1].tobytes() == _END[1:]:
        stream.truncate()
        stream.write(_END)


@contextmanager
def _opened(file: File) -> Iterator[tuple[Image.Image, bytes]]:
    content, path = b"", file.path
    try:
        limits.require(path, path.stat().st_size, limits.FILE_BYTES, "bytes of memory")
        content = path.read_bytes()
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        limits.require(path, max(image.size), limits.SIDE, "pixels a side")
        limits.require(path, image.width * image.height, limits.PIXELS, "pixels")
        if image.format == "PNG":
            # Only this checks every chunk's CRC, and it leaves the image unusable.
            image.verify()
            image = Image.open(io.BytesIO(content), formats=("PNG",))
        yield image, content
    except BadInput:
        raise
    except Image.DecompressionBombError as error:
        cause = f"It has more than the limit of {limits.PIXELS:,} pixels."
        raise unreadable(path, cause, "Shrink or remove it.") from error
    except Exception as error:  # Pillow's decoders fail with errors of many kinds.
        why = "no known header" if isinstance(error, UnidentifiedImageError) else error
        cause = f"Its {len(content):,} bytes are not a whole image: {why}."
        raise unreadable(path, cause, "Replace or remove it.") from error


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _plain(image: Image.Image) -> Image.Image:
    """Return it upright, in 8-bit grey or RGB, and on white where it was transparent."""
    mode = "L" if image.mode in _GREY else "RGB"
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("its pixels are signed or floating-point numbers of no known range")
    if _orientation(image) != 1:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert(mode)
