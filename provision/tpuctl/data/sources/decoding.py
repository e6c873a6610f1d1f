"""Turns a file's bytes into text. chardet names the encoding, unless the user has."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, TextIO, cast

from tpuctl.data import limits
from tpuctl.data.errors import cannot_convert, unreadable
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Reading
from tpuctl.errors import BadInput

_BLOCK = 1 << 10
_SAMPLE = 1 << 16
# chardet knows three times as many, and a rare one often wins on a text with few accents.
_USUAL = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"),
    *("utf-32", "utf-32-be", "utf-32-le"),
    *("big5hkscs", "cp932", "cp949", "euc_jis_2004", "gb18030", "iso2022_jp_2"),
    *("cp874", *(f"cp{page}" for page in range(1250, 1259))),
    *("iso8859-1", "iso8859-2", "iso8859-5", "iso8859-7"),
    *("koi8-r", "koi8-u", "mac-roman", "cp850", "cp866"),
)
# The least confidence, and the share of it by which a guess must beat any other reading. Below
# these chardet often misreads a table. Windows-1252 is so usual that any lead is enough for it.
_CONFIDENCE, _LEAD = 0.05, 0.05
# What sets binary data, UTF-16 and ISO 2022 apart from plain ASCII.
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19\x1c-\x1f]|\x1b\$")


def detect(file: File, reading: Reading) -> str | None:
    """Return the file's likeliest encoding, or None if it is not text."""
    if file not in reading.guesses:
        # It takes a tenth of a second to load, which sources without text need not wait for.
        import chardet

        sample = _sample(file, reading)
        # A sample that fits Latin-1 may be followed by the quotes that only Windows-1252 has.
        found = chardet.detect_all(
            sample,
            ignore_threshold=True,
            include_encodings=_USUAL,
            empty_input_encoding="ascii",
            prefer_superset=not sample.isascii(),
            compat_names=False,
        )
        reading.guesses[file] = [
            (it["encoding"], it["confidence"]) for it in found if it["encoding"]
        ]
    return next((encoding for encoding, _ in reading.guesses[file]), None)


@contextmanager
def opened(file: File, reading: Reading) -> Iterator[TextIO]:
    """Yield the text, with every kind of line ending as a newline."""
    encoding = detect(file, reading) or "utf-8"
    # One name serves a whole folder, whose other files may be sound Unicode.
    if reading.encoding and not (reading.guesses[file] and encoding.startswith("utf")):
        encoding = reading.encoding
    reading.encodings[file] = encoding
    with file.open() as content, io.TextIOWrapper(cast(BinaryIO, content), encoding) as text:
        try:
            yield text
        except UnicodeError as error:
            offset = content.tell()
            if isinstance(error, UnicodeDecodeError):
                offset += error.start - len(error.object)
            raise unreadable(
                file.path,
                f"It was read as {encoding}, which byte {offset:,} does not fit.",
                "Fix that byte, or name the file's encoding with `data convert --encoding`.",
            ) from error


def start(file: File, reading: Reading) -> str:
    with opened(file, reading) as text:
        return text.read(_SAMPLE // 4)


def checked(encoding: str) -> str:
    """Return Python's name for an encoding that the user named."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise BadInput(
            f"There is no text encoding called {encoding!r}.",
            cause="It takes one of Python's names for them.",
            remedy="Give one such as utf-8, cp1252, cp1251, shift_jis or gb18030.",
        ) from error
    name = codecs.lookup(encoding).name
    # This one reads UTF-8 with or without the mark that Windows puts first.
    return "utf-8-sig" if name == "utf-8" else name


def review_guesses(files: Iterable[File], reading: Reading) -> None:
    """Unicode is certain. Refuse any other guess that is in doubt, and quote those that are not."""
    notes = {}
    for file in files:
        encoding = reading.encodings[file]
        if encoding in ("ascii", reading.encoding) or encoding.startswith("utf"):
            continue
        if (sample := _sample(file, reading)).isascii():
            continue
        guesses = reading.guesses[file]
        texts: dict[str, tuple[str, float]] = {}
        for name, confidence in guesses:
            texts.setdefault(sample.decode(name, "replace"), (name, confidence))
        best, second = [*(confidence for _, confidence in texts.values()), 0][:2]
        clear = best >= _CONFIDENCE and second <= best * (1 - _LEAD)
        if not (clear or (encoding == "cp1252" and best > second)) or _is_mostly_utf8(sample):
            raise _in_doubt(file, sample, [name for name, _ in texts.values()][:3])
        notes[encoding] = (
            f"{file.name} was read as {encoding}: {_quote(sample, encoding)}. "
            "If that looks wrong, name its encoding with `data convert --encoding`."
        )
    reading.notes.extend(notes.values())


def _is_mostly_utf8(sample: bytes) -> bool:
    """For one stray byte, a code page would garble every other accent."""
    unusual = re.findall(r"[^\0-\x7f]", sample.decode("utf-8", "replace"))
    return unusual.count("\ufffd") * 2 <= len(unusual)


def _in_doubt(file: File, sample: bytes, likeliest: Sequence[str]) -> BadInput:
    names = dict.fromkeys([*likeliest, "cp1252"])
    line = max(sample.splitlines()[:2000], key=lambda it: len({_quote(it, to) for to in names}))
    readings = ", ".join(f"{name} gives {_quote(line, name)}" for name in names)
    return cannot_convert(
        file.path,
        f"It is not valid UTF-8, and its encoding is not clear: {readings}.",
        "Name the one that looks right with `data convert --encoding`, or save it as UTF-8. "
        "If it is UTF-8 with a stray byte, `--encoding utf-8` says where that is.",
    )


def _quote(sample: bytes, encoding: str) -> str:
    words = re.search(r"[ -~]{0,15}[^\0-\x7f][^\r\n]{0,25}", sample.decode(encoding, "replace"))
    return repr(words[0].strip() if words else "")


def _sample(file: File, reading: Reading) -> bytes:
    """Return the part that tells most: ASCII, which all encodings share, may run on for long."""
    with file.open() as content:
        first = chunk = content.read(_SAMPLE)
        while chunk and chunk.isascii():
            limits.require(file.path, content.tell(), reading.budget, "bytes unpacked")
            chunk = content.read(_SAMPLE)
        for at in range(0, len(chunk), _BLOCK):
            if not chunk[at : at + _BLOCK].isascii():
                # With the block before it, for the words around the first accent.
                return (chunk + content.read(_SAMPLE))[max(0, at - _BLOCK) :][:_SAMPLE]
    # Given plain ASCII, chardet would spend its time on telling the language.
    return first if _CONTROL.search(first) else b""
