"""Turns a file's bytes into text, in the encoding that chardet detects or `--encoding` names."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO, cast

from tpuctl.data import limits
from tpuctl.data.errors import unreadable
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import ReadContext
from tpuctl.errors import BadInput

_SAMPLE_BYTES = 1 << 16
# chardet knows three times as many, and a rare one often wins on a text with few accents.
_COMMON_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"),
    *("utf-32", "utf-32-be", "utf-32-le"),
    *("big5hkscs", "cp932", "cp949", "euc_jis_2004", "gb18030", "iso2022_jp_2"),
    *("cp874", *(f"cp{page}" for page in range(1250, 1259))),
    *("iso8859-1", "iso8859-2", "iso8859-5", "iso8859-7"),
    *("koi8-r", "koi8-u", "mac-roman", "cp850", "cp866"),
)
# Only these bytes tell binary data, UTF-16 and ISO 2022 from plain ASCII.
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19\x1c-\x1f]|\x1b\$")


def parse_option(encoding: str) -> str:
    """Return Python's name for the value of `--encoding`."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise BadInput(
            f"There is no text encoding called {encoding!r}.",
            cause="--encoding takes Python's names for encodings.",
            remedy="Give one such as utf-8, cp1252, cp1251, shift_jis or gb18030.",
        ) from error
    name = codecs.lookup(encoding).name
    # This one reads UTF-8 with or without the byte order mark that Windows adds.
    return "utf-8-sig" if name == "utf-8" else name


def detect(file: File, context: ReadContext) -> list[tuple[str, float]]:
    """Return chardet's encodings and confidences, best first. Empty if the file is not text."""
    if file not in context.detected:
        # It takes a tenth of a second to load, which sources without text need not wait for.
        import chardet

        content = sample(file, context)
        found = chardet.detect_all(
            content,
            ignore_threshold=True,
            include_encodings=_COMMON_ENCODINGS,
            empty_input_encoding="ascii",
            # A sample that fits Latin-1 may be followed by the quotes that only Windows-1252 has.
            prefer_superset=not content.isascii(),
            compat_names=False,
        )
        context.detected[file] = [
            (it["encoding"], it["confidence"]) for it in found if it["encoding"]
        ]
    return context.detected[file]


def encoding_of(file: File, context: ReadContext) -> str:
    detected = next((name for name, _ in detect(file, context)), "utf-8")
    return context.encoding or detected


@contextmanager
def open_text(file: File, context: ReadContext) -> Iterator[TextIO]:
    """Yield the text, with every kind of line ending as a newline."""
    encoding = encoding_of(file, context)
    with file.open() as content, io.TextIOWrapper(cast(BinaryIO, content), encoding) as text:
        try:
            yield text
        except UnicodeError as error:
            offset = content.tell()
            if isinstance(error, UnicodeDecodeError):
                offset += error.start - len(error.object)
            raise unreadable(
                file.where,
                f"The file was read as {encoding}, but byte {offset:,} is not valid {encoding}.",
                "Fix that byte, or give the file's encoding with `data convert --encoding`.",
            ) from error


def head(file: File, context: ReadContext) -> str:
    with open_text(file, context) as text:
        return text.read(_SAMPLE_BYTES // 4)


def sample(file: File, context: ReadContext) -> bytes:
    """Return the bytes around the first one that is not ASCII, which may be far into the file."""
    block = 1 << 10
    with file.open() as content:
        first = chunk = content.read(_SAMPLE_BYTES)
        while chunk and chunk.isascii():
            limits.require(file.where, content.tell(), context.byte_limit, "bytes unpacked")
            chunk = content.read(_SAMPLE_BYTES)
        for at in range(0, len(chunk), block):
            if not chunk[at : at + block].isascii():
                return (chunk + content.read(_SAMPLE_BYTES))[max(0, at - block) :][:_SAMPLE_BYTES]
    # Given plain ASCII, chardet would take a terminal's color codes for binary data.
    return first if _CONTROL.search(first) else b""
