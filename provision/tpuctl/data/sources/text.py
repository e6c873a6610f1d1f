"""Plain text, cut into passages."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tpuctl.data.manifest import Feature
from tpuctl.data.sources import decoding
from tpuctl.data.sources.files import File, unreadable
from tpuctl.data.sources.model import Found, Part, Reading
from tpuctl.data.sources.splits import named_split
from tpuctl.data.sources.spool import Spool

# Ten sequences of 100 characters, each with the character that follows it.
PASSAGE = 1010

_STEP = 1 << 18


def read(files: Sequence[File], reading: Reading) -> Found:
    encodings = {file: decoding.encoding_of(file, reading.budget) for file in files}
    if legacy := [file.name for file in files if encodings[file] in ("cp1252", "latin-1")]:
        reading.notes.append(f"Not UTF-8, so read as Western European: {', '.join(legacy)}.")
    groups = [{file: encodings[file] for file in group} for group in _groups(files, reading)]
    lengths, vocabulary = [0] * len(groups), set[str]()
    for at, group in enumerate(groups):
        for piece in _pieces(group):
            lengths[at] += len(piece)
            vocabulary.update(piece)
    if (length := min(lengths)) < 10:
        part = "It" if len(groups) == 1 else "One of its splits"
        cause = f"{part} has {length} characters, too few to train or test on."
        raise unreadable(reading.source, cause, "Give a longer text.")
    spool, cut = Spool(reading), lengths[0] if len(groups) > 1 else length - length // 10
    for passages in _passages(itertools.chain(*map(_pieces, groups)), cut):
        spool.add([passage.encode() for passage in passages])
    train, test = np.split(np.arange(len(spool), dtype=np.int32), [-(-cut // PASSAGE)])
    parts = {"train": Part(spool, train, train, "index"), "test": Part(spool, test, test, "index")}
    used = [file for group in groups for file in group]
    return Found("text", "text", Feature("bytes"), parts, used, (), tuple(sorted(vocabulary)))


def _groups(files: Sequence[File], reading: Reading) -> list[list[File]]:
    """Return the files to train on and, if the source has any, those to hold out."""
    named = {file: named_split(file) for file in files}
    # A title such as "The Test of Love" names no split, unless a training file stands beside it.
    held = next((split for split in ("test", "val") if split in named.values()), None)
    if held is None or "train" not in named.values():
        reading.notes.append("The test split is the last tenth of the text.")
        return [list(files)]
    test = [file for file in files if named[file] == held]
    reading.notes.append(f"The test split is {', '.join(file.name for file in test[:5])}.")
    return [[file for file in files if named[file] in ("train", None)], test]


def _pieces(encodings: Mapping[File, str]) -> Iterator[str]:
    last = "\n"
    for file, encoding in encodings.items():
        if not last.endswith("\n"):
            yield (last := "\n")
        line = 1
        with decoding.opened(file, encoding) as text:
            # Up to a line's end, so that no letter is parted from its accent.
            while piece := text.read(_STEP) + text.readline(_STEP):
                if (at := piece.find("\0")) >= 0:
                    line += piece.count("\n", 0, at)
                    raise unreadable(file.path, f"Line {line:,} has a zero byte, unlike text.")
                line += piece.count("\n")
                # Files that were joined keep their byte order marks in the middle.
                yield (last := unicodedata.normalize("NFC", piece.replace("\ufeff", "")))


def _passages(pieces: Iterable[str], cut: int) -> Iterator[list[str]]:
    """Yield lists of passages, none of which reaches across character number `cut`."""
    rest, done = "", 0
    for piece in pieces:
        rest, at, passages = rest + piece, 0, []
        while at + (size := min(PASSAGE, cut - done) if done < cut else PASSAGE) <= len(rest):
            passages.append(rest[at : at + size])
            at, done = at + size, done + size
        rest = rest[at:]
        yield passages
    if rest:
        yield [rest]
