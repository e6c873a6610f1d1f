"""Validates one image file, and converts it to raw pixels or to a JPEG or PNG for TensorFlow."""

import io
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tpuctl.data import limits
from tpuctl.data.errors import rejected, unreadable
from tpuctl.data.sources.files import File
from tpuctl.errors import BadInput

_READABLE = "Save it as an 8-bit PNG or JPEG, or remove it."

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF")
_SCAN, _END = b"\xff\xda", b"\xff\xd9"
_NEAR_WHITE = 240
# Cameras and scanners keep 10, 12 or 14 bits in 16. Taking the upper 8 would leave them black.
_WHITE_LEVELS = {False: (255, 1023, 4095, 16383, 65535), True: (1, 255)}
_HIGH_BIT_DEPTH = ("I", "I;16", "I;16B", "I;16L", "F")
_GRAY = ("1", "L", "LA", *_HIGH_BIT_DEPTH)
_UNSUPPORTED = {
    rb"....ftyp(hei[cx]|mif1)": "It is a HEIC image, which is not supported.",
    rb".{128}DICM": "It is a DICOM image, which is not supported.",
    rb"II[*+]\0|MM\0[*+]": "Pillow cannot open this TIFF: most likely it has more than four "
    "channels, or floating-point colors.",
}


class Converter:
    """Converts the images of one source, and counts the changes that it made."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files, self._lock = files, threading.Lock()
        self._changes: dict[str, set[str]] = {}
        self._whites: dict[bool, float] = {}

    def raw(self, file: File, channels: int) -> bytes:
        with _opened(file) as (image, content):
            self._note_losses(file, image, content)
            return self._normalized(file, image).convert("L" if channels == 1 else "RGB").tobytes()

    def encoded(self, file: File) -> bytes:
        """Return the file itself where that will do, since encoding again costs time and detail."""
        with _opened(file, checking=True) as (image, content):
            self._note_losses(file, image, content)
            is_jpeg = image.format in ("JPEG", "MPO")
            plain = image.mode in ("L", "RGB") and "transparency" not in image.info
            # TensorFlow insists on a JPEG's end mark, which Pillow can do without.
            closed = is_jpeg and (
                content.endswith(_END) or content.rfind(_END) > content.rfind(_SCAN)
            )
            if plain and (closed or image.format == "PNG") and _orientation(image) == 1:
                # At an eighth of the size, a JPEG is still read to its end, in far less time.
                image.draft("L", (1, 1))
                image.load()
                return content
            whole = Image.open(io.BytesIO(content), formats=("JPEG",)) if is_jpeg else image
            result, upright = io.BytesIO(), self._normalized(file, whole)
            upright.info.clear()
            if is_jpeg:
                upright.save(result, "JPEG", quality=95, subsampling=0)
            else:
                upright.save(result, "PNG", compress_level=3)
            return result.getvalue()

    def changes(self) -> list[str]:
        return [
            f"Images that {change}: {len(names):,}, such as {min(names)}."
            for change, names in sorted(self._changes.items())
        ]

    def _changed(self, file: File, change: str) -> None:
        self._changes.setdefault(change, set()).add(file.name)

    def _white(self, is_float: bool) -> float:
        """One scale for all images, so that a dark one stays darker than a bright one."""
        with self._lock:
            if is_float not in self._whites:
                *lower, highest = _WHITE_LEVELS[is_float]
                top = 0.0
                for file in self._files:
                    if (top := max(top, _brightest(file, is_float))) > lower[-1]:
                        break
                self._whites[is_float] = next((it for it in lower if top <= it), highest)
            return self._whites[is_float]

    def _note_losses(self, file: File, image: Image.Image, content: bytes) -> None:
        # A phone's JPEG has a preview or a depth map for its second frame.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            self._changed(file, "have several frames or pages, of which the first is used")
        tags = getattr(image, "tag_v2", {})
        bits = content[24] if image.format == "PNG" else max(tags.get(258) or [8])
        if bits > 8 and image.mode not in _HIGH_BIT_DEPTH:
            self._changed(file, "have 16-bit colors, of which the upper 8 bits are used")
        if tags.get(277, 0) > len(image.getbands()):
            self._changed(file, "have more channels than red, green and blue, which were dropped")
        if _orientation(image) != 1:
            self._changed(file, "were rotated upright by their EXIF tag")

    def _normalized(self, file: File, image: Image.Image) -> Image.Image:
        """Return it upright, in 8-bit gray or RGB, and on white where it was transparent."""
        mode = "L" if image.mode in _GRAY else "RGB"
        if _orientation(image) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode in _HIGH_BIT_DEPTH:
            return self._to_8_bits(file, image)
        if image.mode in ("CMYK", "LAB"):
            self._changed(file, f"were {image.mode}, and are now RGB")
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if image.getchannel("A").getextrema() != (255, 255):
                image = self._flattened(file, image)
        return image.convert(mode)

    def _flattened(self, file: File, image: Image.Image) -> Image.Image:
        # Some programs leave the fourth channel at zero, and mean nothing by it.
        if not image.getbbox() and len(set(image.convert("L").getextrema())) > 1:
            self._changed(file, "are transparent everywhere, which was ignored")
            return image
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        if np.asarray(flat).min() >= _NEAR_WHITE and image.getbbox():
            self._changed(file, "are white on a transparent background, which is now black")
            return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
        self._changed(file, "have transparent parts, which are now white")
        return flat

    def _to_8_bits(self, file: File, image: Image.Image) -> Image.Image:
        values, is_float = np.asarray(image), image.mode == "F"
        if not ((values >= 0) & (values <= (255 if is_float else 65535))).all():
            cause = (
                f"Its pixels run from {values.min():g} to {values.max():g}, "
                "so it is not clear which values are black and white."
            )
            raise rejected(file.where, cause, _READABLE)
        white = self._white(is_float)
        kind = "floating-point" if is_float else "16-bit"
        self._changed(file, f"have {kind} pixels: 0 to {white:g} is now 0 to 255")
        scaled = np.rint(values * (255 / white)) if is_float else values // ((white + 1) // 256)
        return Image.fromarray(scaled.astype(np.uint8))


def shape(file: File) -> tuple[int, int, int]:
    """Return the upright height, width and channels."""
    with _opened(file, verify=False) as (image, _):
        width, height = image.size
        # Pillow turns a TIFF as it opens it.
        if _orientation(image) in (5, 6, 7, 8) and image.format != "TIFF":
            width, height = height, width
        return height, width, 1 if image.mode in _GRAY else 3


def _brightest(file: File, is_float: bool) -> float:
    """Return 0 for an image that is not of floating-point or of 16-bit pixels, as asked."""
    with _opened(file) as (image, _):
        if image.mode in _HIGH_BIT_DEPTH and (image.mode == "F") == is_float:
            return float(np.asarray(image).max())
    return 0


def _headers_if_scan_is_intact(content: bytes) -> bytes:
    """Return only a JPEG's headers, if the rest could not make a decoder fail.

    libjpeg takes any bits for coefficients, with a warning at most. Past the headers it fails only
    at a stray marker or at the file's end, and looking for those is six times as fast as Pillow's
    `load()`, even at an eighth of the size. JPEG has no checksum, so neither finds a flipped bit.
    """
    at, marker = 2, b""
    while marker != _SCAN:
        if not (marker := content[at : at + 2]).startswith(b"\xff") or marker < b"\xff\xc0":
            return content
        at += 2 + int.from_bytes(content[at + 2 : at + 4])
    scan = np.frombuffer(content, np.uint8)[at:]
    codes = scan[np.flatnonzero(scan[:-1] == 0xFF) + 1]
    is_stuffing_or_restart = (codes == 0) | (codes & 0xF8 == 0xD0)
    is_intact = codes[~is_stuffing_or_restart][:1].tobytes() == _END[1:]
    return content[:at] + _END if is_intact else content


@contextmanager
def _opened(
    file: File, *, checking: bool = False, verify: bool = True
) -> Iterator[tuple[Image.Image, bytes]]:
    """With `checking`, a JPEG loads or fails as it would, but may have no pixels."""
    content, path = b"", file.where
    try:
        limits.require(path, file.size, limits.MAX_FILE_BYTES, "bytes of memory")
        content = file.path.read_bytes()
        shorten = checking and content.startswith(b"\xff\xd8")
        stream = io.BytesIO(_headers_if_scan_is_intact(content) if shorten else content)
        image = Image.open(stream, formats=_FORMATS)
        limits.require(path, max(image.size), limits.MAX_IMAGE_SIDE, "pixels a side")
        limits.require(path, image.width * image.height, limits.MAX_IMAGE_PIXELS, "pixels")
        if verify and image.format == "PNG":
            # Only this checks every chunk's CRC, and it leaves the image unusable.
            image.verify()
            image = Image.open(io.BytesIO(content), formats=("PNG",))
        yield image, content
    except BadInput:
        raise
    except Image.DecompressionBombError as error:
        cause = f"It has more than the limit of {limits.MAX_IMAGE_PIXELS:,} pixels."
        raise rejected(path, cause, "Shrink or remove it.") from error
    except Exception as error:  # Pillow's decoders fail with errors of many kinds.
        raise _failure(file, content, error) from error


def _failure(file: File, content: bytes, error: Exception) -> BadInput:
    if isinstance(error, OSError) and error.strerror:
        return unreadable(file.where, f"{error.strerror}.", "Check the file's permissions.")
    if content.startswith(b"version https://git-lfs"):
        return rejected(
            file.where, "It is a Git LFS pointer, not the image.", "Run `git lfs pull`."
        )
    is_unknown = isinstance(error, UnidentifiedImageError)
    for magic, cause in _UNSUPPORTED.items():
        if is_unknown and re.match(magic, content, re.S):
            return rejected(file.where, cause, _READABLE)
    what = "has no known image header" if is_unknown else f"is truncated or damaged: {error}"
    cause = f"The file ({len(content):,} bytes) {what}."
    return unreadable(file.where, cause, "Replace or remove it.")


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1
