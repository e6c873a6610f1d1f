"""Reads plain text, and cuts it into passages."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tpuctl.data import limits
from tpuctl.data.errors import rejected, unreadable
from tpuctl.data.manifest import Feature
from tpuctl.data.sources import decoding, split_names, splits
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Dataset, ReadContext, Split
from tpuctl.data.sources.spool import IndexedSpool
from tpuctl.units import first_few

# Ten sequences of 100 characters, each with the character that follows it.
PASSAGE_LENGTH = 1010

_CHUNK_SIZE = 1 << 18


def read(files: Sequence[File], context: ReadContext) -> Dataset:
    groups = _groups(files, context)
    lengths, vocabulary = [0] * len(groups), set[str]()
    known = b""
    for at, group in enumerate(groups):
        for piece in _pieces(group, context):
            lengths[at] += len(piece)
            # Dropping the known ASCII first is many times as quick as adding every character.
            if rest := piece.encode().translate(None, known):
                vocabulary.update(rest.decode())
                known = bytes(it for it in range(128) if chr(it) in vocabulary)
    if (length := min(lengths)) < 10:
        part = "The text" if len(groups) == 1 else "One of its splits"
        cause = f"{part} has {length} characters, too few to train or test on."
        raise rejected(context.source, cause, "Give a longer text.")
    spool, cut = IndexedSpool(context), lengths[0] if len(groups) > 1 else length - length // 10
    for passages in _passages(itertools.chain(*(_pieces(it, context) for it in groups)), cut):
        spool.add([passage.encode() for passage in passages])
    train, test = np.split(np.arange(len(spool), dtype=np.int32), [-(-cut // PASSAGE_LENGTH)])
    parts = {
        "train": Split(spool, train, train, "index"),
        "test": Split(spool, test, test, "index"),
    }
    used = [file for group in groups for file in group]
    return Dataset("text", "text", Feature("bytes"), parts, used, (), tuple(sorted(vocabulary)))


def _groups(files: Sequence[File], context: ReadContext) -> list[list[File]]:
    """Return the files to train on and, if the source has any, those to hold out."""
    assigned = split_names.assign(files, context, titles=True)
    train, test, val = (
        [file for file in assigned if assigned[file] == split] for split in ("train", "test", "val")
    )
    if not train:
        raise splits.nothing_to_train_on(context)
    folders = {file.parts[-2] for file in train if len(file.parts) > 1}
    if len(folders) > 1:
        context.notes.append(
            f"Text has no labels, so the files of {first_few(sorted(folders))} were joined."
        )
    if test and val:
        splits.note_skipped_validation(first_few(file.name for file in val), context)
    held = first_few(file.name for file in test or val) or "the last 10% of the text"
    context.notes.append(f"The test split is {held}.")
    return [train, test or val] if test or val else [train]


def _pieces(files: Sequence[File], context: ReadContext) -> Iterator[str]:
    last = "\n"
    for file in files:
        if not last.endswith("\n"):
            yield (last := "\n")
        line, size = 1, 0
        with decoding.open_text(file, context) as text:
            # Up to a line's end, so that no letter is separated from its accent.
            while piece := text.read(_CHUNK_SIZE) + text.readline(_CHUNK_SIZE):
                size += len(piece)
                limits.require(file.where, size, context.byte_limit, "bytes unpacked")
                if (at := piece.find("\0")) >= 0:
                    line += piece.count("\n", 0, at)
                    raise unreadable(
                        file.where, f"Line {line:,} has a NUL byte, so it is not text."
                    )
                line += piece.count("\n")
                yield (last := unicodedata.normalize("NFC", piece))


def _passages(pieces: Iterable[str], cut: int) -> Iterator[list[str]]:
    """Yield lists of passages, none of which reaches across character number `cut`."""
    rest, done = "", 0
    for piece in pieces:
        rest, at, passages = rest + piece, 0, []
        while at + (
            size := min(PASSAGE_LENGTH, cut - done) if done < cut else PASSAGE_LENGTH
        ) <= len(rest):
            passages.append(rest[at : at + size])
            at, done = at + size, done + size
        rest = rest[at:]
        yield passages
    if rest:
        yield [rest]
