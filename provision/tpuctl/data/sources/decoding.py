"""Reads text in the encodings that editors and spreadsheets save."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO, cast

from tpuctl.data import limits
from tpuctl.data.sources.files import File, unreadable

# UTF-32's marks come first, because one of them starts with one of UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_ESCAPED = re.compile("[\udc80-\udcff]")
_UNKNOWN_TO_WINDOWS = re.compile(rb"[\x81\x8d\x8f\x90\x9d]")
_STEP = 1 << 18


def preview(head: bytes) -> str | None:
    """Return the start of a file as text, or None if it is not text."""
    text = head.decode(_evident(head) or "utf-8", errors="replace")
    return None if len(_CONTROL.findall(text)) * 100 > len(text) else text


def encoding_of(file: File, budget: int) -> str:
    """Go through the whole file, so that damage is found first, and with its offset."""
    evident = _evident(file.head())
    decoder = codecs.getincrementaldecoder(evident or "utf-8")()
    with file.open() as content:
        while True:
            chunk = content.read(_STEP)
            limits.require(file.path, content.tell(), budget, "bytes unpacked")
            try:
                decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                offset = content.tell() - len(error.object) + error.start
                if not evident and (legacy := _legacy(file, budget)):
                    return legacy
                cause = f"It is {error.encoding.upper()} text, damaged at byte {offset:,}."
                raise unreadable(file.path, cause) from error
            if not chunk:
                return evident or "utf-8"


@contextmanager
def opened(file: File, encoding: str) -> Iterator[TextIO]:
    """Yield the text, with every kind of line ending as a newline."""
    with file.open() as content, io.TextIOWrapper(cast(BinaryIO, content), encoding) as text:
        yield text


def _evident(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) * 4 > len(head) and min(even, odd) * 10 < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _legacy(file: File, budget: int) -> str | None:
    """Return a one-byte encoding, unless the file is mostly sound UTF-8 and so a damaged one."""
    sound = broken = 0
    encoding = "cp1252"
    with file.open() as content:
        while chunk := content.read(_STEP):
            limits.require(file.path, content.tell(), budget, "bytes unpacked")
            text = chunk.decode(errors="surrogateescape")
            escaped = len(_ESCAPED.findall(text))
            broken += escaped
            sound += len(text) - len(text.encode("ascii", "ignore")) - escaped
            if _UNKNOWN_TO_WINDOWS.search(chunk):
                encoding = "latin-1"
    return encoding if broken > sound else None
