"""Stops a conversion whose encoding is unknown or in doubt. It never picks an encoding itself.

chardet always names one, and is wrong for UTF-8 with one bad byte and often for a text with few
accents. Training on garbled text or class names would go unnoticed.
"""

import codecs
import re
from collections.abc import Mapping

from tpuctl.data.errors import rejected
from tpuctl.data.sources import decoding
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import ReadContext
from tpuctl.errors import BadInput

# Below these chardet often misreads a table. The lead is over the next encoding that gives other
# text, as a share of the confidence. Windows-1252 is so common that any lead is enough for it.
_MIN_CONFIDENCE, _MIN_LEAD = 0.05, 0.05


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
    return codecs.lookup(encoding).name


def require_clear(encodings: Mapping[File, str], context: ReadContext) -> None:
    """Unicode is certain. Reject any other guess that is in doubt, and quote the accepted ones."""
    notes = {}
    for file, encoding in encodings.items():
        is_certain = encoding in ("ascii", context.encoding) or encoding.startswith("utf")
        if is_certain or (sample := decoding.sample(file, context)).isascii():
            continue
        by_text: dict[str, tuple[str, float]] = {}
        for name, confidence in decoding.detect(file, context):
            by_text.setdefault(sample.decode(name, "replace"), (name, confidence))
        best, second = [*(confidence for _, confidence in by_text.values()), 0][:2]
        is_clear = best >= _MIN_CONFIDENCE and second <= best * (1 - _MIN_LEAD)
        if not (is_clear or (encoding == "cp1252" and best > second)) or _is_mostly_utf8(sample):
            raise _unclear(file, sample, [name for name, _ in by_text.values()][:3])
        notes[encoding] = (
            f"{file.name} was read as {encoding}: {_quote(sample, encoding)}. "
            "If that looks wrong, give its encoding with `data convert --encoding`."
        )
    context.notes.extend(notes.values())


def _is_mostly_utf8(sample: bytes) -> bool:
    non_ascii = re.findall(r"[^\0-\x7f]", sample.decode("utf-8", "replace"))
    return non_ascii.count("\ufffd") * 2 <= len(non_ascii)


def _unclear(file: File, sample: bytes, candidates: list[str]) -> BadInput:
    names = dict.fromkeys([*candidates, "cp1252"])
    line = max(sample.splitlines()[:2000], key=lambda it: len({_quote(it, to) for to in names}))
    quotes = ", ".join(f"{name} gives {_quote(line, name)}" for name in names)
    return rejected(
        file.where,
        f"The file is not valid UTF-8, and its encoding is unclear: {quotes}.",
        "Give the one that looks right with `data convert --encoding`, or save the file as UTF-8. "
        "If it should be UTF-8 already, `--encoding utf-8` shows where the invalid byte is.",
    )


def _quote(sample: bytes, encoding: str) -> str:
    words = re.search(r"[ -~]{0,15}[^\0-\x7f][^\r\n]{0,25}", sample.decode(encoding, "replace"))
    return repr(words[0].strip() if words else "")
