"""This host's share of a split, as serialized records. Only a few files are held at a time."""

import gzip
import itertools
import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import google_crc32c
import numpy as np

from trainlib.errors import JobError
from trainlib.manifest import Shard, Split
from trainlib.storage import Source

T = TypeVar("T")
U = TypeVar("U")

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_DOWNLOADS = 8
_UNPACKERS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f": gzip.decompress,
    b"\x78": zlib.decompress,
}


@dataclass(frozen=True)
class Share:
    """Records are shuffled within a window of whole files, of about `window_bytes` in all."""

    source: Source
    split: Split
    process: int
    processes: int
    window_bytes: int = 2**30

    def once(self) -> Iterator[bytes]:
        """Yield each record of the share once, in the order of the files."""
        return itertools.chain.from_iterable(ahead(self._read, self._pieces(), by=2))

    def shuffled(self, *, seed: int, skip: int = 0) -> Iterator[bytes]:
        """Yield records for ever, in a new order for each pass, less the first `skip`.

        Windows that lie wholly before that point are not read. Where counts are estimates, the
        point is only near to where an unbroken run would be.
        """
        pieces = self._pieces()
        if not any(piece.count for piece in pieces):
            raise JobError(
                f"{self.split.count} training examples are too few to give some to each "
                f"of {self.processes} hosts. Use a smaller slice."
            )
        width = max(self.window_bytes // max(len(self.source.read(pieces[0].shard.file)), 1), 1)
        everything = self._read_all(pieces) if width >= len(pieces) else None

        def load(window: _Window) -> list[bytes]:
            records = everything or self._read_all(window.pieces)
            random = np.random.default_rng([seed, self.process, window.number])
            return [records[at] for at in random.permutation(len(records))[window.skip :].tolist()]

        windows = _windows(pieces, width, seed, skip)
        return itertools.chain.from_iterable(ahead(load, windows, by=1))

    def _pieces(self) -> list["_Piece"]:
        portion = self.split.portion(self.process, self.processes)
        shards = {shard.file: shard for shard in self.split.shards}
        pieces, offset = [], portion.offset
        for file in portion.files:
            pieces.append(_Piece(shards[file], offset, portion.stride))
            offset = (offset - shards[file].count) % portion.stride
        return pieces

    def _read_all(self, pieces: Sequence["_Piece"]) -> list[bytes]:
        return list(itertools.chain.from_iterable(ahead(self._read, pieces, by=_DOWNLOADS)))

    def _read(self, piece: "_Piece") -> list[bytes]:
        shard = piece.shard
        records = unframe(self.source.read(shard.file), shard.file)
        # A file cut at the end of a record would otherwise pass for a whole one.
        if len(records) != shard.count and not shard.estimated:
            raise JobError(
                f"The data's {shard.file} holds {len(records):,} records, "
                f"but should hold {shard.count:,}. Convert or upload the data again."
            )
        return records[piece.offset :: piece.stride]


@dataclass(frozen=True)
class _Piece:
    shard: Shard
    offset: int
    stride: int

    @property
    def count(self) -> int:
        return len(range(self.offset, self.shard.count, self.stride))


@dataclass(frozen=True)
class _Window:
    number: int
    pieces: Sequence[_Piece]
    skip: int


def _windows(pieces: Sequence[_Piece], width: int, seed: int, skip: int) -> Iterator[_Window]:
    random, numbers = np.random.default_rng(seed), itertools.count()
    while True:
        order = [pieces[at] for at in random.permutation(len(pieces))]
        for start in range(0, len(order), width):
            window = _Window(next(numbers), order[start : start + width], skip)
            count = sum(piece.count for piece in window.pieces)
            if skip < count:
                yield window
            skip = max(skip - count, 0)


def unframe(content: bytes, name: str) -> list[bytes]:
    """Split a TFRecord file into its records, checking the CRC of each."""
    content, records, at = _unpacked(content, name), [], 0
    while at < len(content):
        start = at + _HEADER.size
        end = start + int.from_bytes(content[at : at + 8], "little")
        record = content[start:end]
        if content[end : end + _FOOTER.size] != _masked_crc(record):
            raise JobError(
                f"The data's {name} is cut short or damaged at byte {at:,}, "
                "or is not a TFRecord file."
            )
        records.append(record)
        at = end + _FOOTER.size
    return records


def _unpacked(content: bytes, name: str) -> bytes:
    # A plain file can start with the same bytes, but then its length has a CRC that fits.
    if not content.startswith(tuple(_UNPACKERS)) or content[8:12] == _masked_crc(content[:8]):
        return content
    try:
        return _UNPACKERS[content[:1]](content)
    except (OSError, EOFError, zlib.error) as error:
        raise JobError(f"The data's {name} is cut short or damaged: {error}.") from error


def _masked_crc(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return _FOOTER.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def batched(records: Iterator[T], size: int) -> Iterator[list[T]]:
    while batch := list(itertools.islice(records, size)):
        yield batch


def ahead(work: Callable[[T], U], items: Iterable[T], *, by: int) -> Iterator[U]:
    """Like `map`, with threads working on the next few items while one result is in use."""
    pool = ThreadPoolExecutor(by)
    pending: deque[Future[U]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > by:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # A preempted host has no time to wait for a download that nobody will use.
        pool.shutdown(wait=False, cancel_futures=True)
