"""Reads IDX, the format of MNIST and its look-alikes, gzipped or not."""

import gzip
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from tpuctl.errors import BadInput

_GZIP = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\x00\x00\x08"


@dataclass(frozen=True)
class Array:
    """Unsigned bytes in row-major order. An item is a slice along the first dimension."""

    shape: tuple[int, ...]
    values: bytes

    def __len__(self) -> int:
        return self.shape[0]

    def item(self, index: int) -> bytes:
        size = math.prod(self.shape[1:])
        return self.values[index * size : (index + 1) * size]


def read(path: Path) -> Array:
    content = _content(path)
    if len(content) < 4 or not content.startswith(_UNSIGNED_BYTES) or content[3] == 0:
        raise _unreadable(path, "It does not start like an IDX file of unsigned bytes.")
    dimensions = content[3]
    start = 4 + 4 * dimensions
    if len(content) < start:
        raise _unreadable(path, f"It ends inside its header, at byte {len(content)}.")
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    promised, found = math.prod(shape), len(content) - start
    if found != promised:
        raise _unreadable(path, f"Its header promises {promised:,} values, but it has {found:,}.")
    return Array(shape, content[start:])


def read_labelled_images(images_path: Path, labels_path: Path) -> tuple[Array, Array]:
    images, labels = read(images_path), read(labels_path)
    if len(images.shape) != 3:
        raise _unreadable(images_path, f"Its shape {images.shape} is not that of grey images.")
    if labels.shape != (len(images),):
        cause = f"Its shape {labels.shape} is not one label for each of {len(images):,} images."
        raise _unreadable(labels_path, cause)
    return images, labels


def _content(path: Path) -> bytes:
    try:
        stored = path.read_bytes()
        return gzip.decompress(stored) if stored.startswith(_GZIP) else stored
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise _unreadable(path, f"Its compressed data is damaged: {error}.") from error
    except OSError as error:
        raise _unreadable(path, f"{error.strerror}.") from error


def _unreadable(path: Path, cause: str) -> BadInput:
    return BadInput(
        f"Could not read {path}.", cause=cause, remedy="Check the path, or get a fresh copy."
    )
