"""Stops a conversion whose encoding is unknown or in doubt. It never picks an encoding itself.

chardet names one for any text, and none of its options says that it is unsure: it is as confident
of a wrong code page for UTF-8 with one bad byte as of a right one for a text with few accents.
"""

import re

from tpuctl.data.errors import rejected
from tpuctl.data.sources import decoding
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Dataset, ReadContext
from tpuctl.data.sources.tables import pixel_tables

# Below these chardet often misreads a table. The lead is over the next encoding that gives other
# text, as a share of the confidence. Windows-1252 is so common that any lead is enough for it.
_MIN_CONFIDENCE, _MIN_LEAD = 0.05, 0.05


def require_clear(found: Dataset, context: ReadContext) -> dict[File, str]:
    """Return each text file's encoding. Reject a guess that is in doubt, and quote the others."""
    used = set(found.used)
    encodings = {it: decoding.encoding_of(it, context) for it in context.detected if it in used}
    # Of a table of pixels, only the classes' names can depend on the encoding.
    if found.kind == pixel_tables.KIND and "".join(found.classes).isascii():
        return encodings
    notes = {}
    for file, encoding in encodings.items():
        if encoding.startswith(("ascii", "utf")):
            continue
        if (sample := decoding.sample(file, context)).isascii():
            continue
        candidates = decoding.detect(file, context)
        if not context.encoding:
            _require_lead(file, sample, candidates)
            hint = "give its encoding with `data convert --encoding`"
        elif candidates and candidates[0][0].startswith("utf"):
            hint = f"it is {candidates[0][0]}: save all files in one encoding"
        else:
            continue
        notes[encoding] = (
            f"{file.name} was read as {encoding}: {_quote(sample, encoding)}. "
            f"If that looks wrong, {hint}."
        )
    context.notes.extend(notes.values())
    return encodings


def _is_mostly_utf8(sample: bytes) -> bool:
    non_ascii = re.findall(r"[^\0-\x7f]", sample.decode("utf-8", "replace"))
    return non_ascii.count("\ufffd") * 2 <= len(non_ascii)


def _require_lead(file: File, sample: bytes, candidates: list[tuple[str, float]]) -> None:
    by_text: dict[str, tuple[str, float]] = {}
    for name, confidence in candidates:
        by_text.setdefault(sample.decode(name, "replace"), (name, confidence))
    (encoding, best), (_, second) = [*by_text.values(), ("", 0.0)][:2]
    is_clear = best >= _MIN_CONFIDENCE and second <= best * (1 - _MIN_LEAD)
    if (is_clear or (encoding == "cp1252" and best > second)) and not _is_mostly_utf8(sample):
        return
    names = dict.fromkeys([*(name for name, _ in list(by_text.values())[:3]), "cp1252"])
    line = max(sample.splitlines()[:2000], key=lambda it: len({_quote(it, to) for to in names}))
    quotes = ", ".join(f"{name} gives {_quote(line, name)}" for name in names)
    raise rejected(
        file.where,
        f"The file is not valid UTF-8, and its encoding is unclear: {quotes}.",
        "Give the one that looks right with `data convert --encoding`, or save the file as UTF-8. "
        "If it should be UTF-8 already, `--encoding utf-8` shows where the invalid byte is.",
    )


def _quote(sample: bytes, encoding: str) -> str:
    words = re.search(r"[ -~]{0,15}[^\0-\x7f][^\r\n]{0,25}", sample.decode(encoding, "replace"))
    return repr(words[0].strip() if words else "")
