"""Masks secret values in a job's output and in the files that are uploaded."""

import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO
from urllib.parse import quote

MASK = b"***"
MIN_LENGTH = 4
"""Masking anything shorter, such as the braces of a JSON key file, would shred the log."""


class MaskedFile(io.BufferedReader):
    """Reads a file with secrets replaced by as many stars, which keeps binary offsets valid.

    The result does not depend on where reads start and end, so an upload can seek back and retry.
    """

    def __init__(self, file: BinaryIO, values: Sequence[bytes], found: Callable[[], None]) -> None:
        with file:
            super().__init__(io.FileIO(os.dup(file.fileno())))
        self._values, self._found = values, found
        self._overlap = max(map(len, values)) - 1

    def read(self, size: int | None = -1) -> bytes:
        start = self.tell()
        size = os.fstat(self.fileno()).st_size if size is None or size < 0 else size
        before = min(start, self._overlap)
        around = os.pread(self.fileno(), before + size + self._overlap, start - before)
        masked = bytearray(around)
        for value in self._values:
            for at in occurrences(value, around):
                masked[at : at + len(value)] = b"*" * len(value)
                self._found()
        block = bytes(memoryview(masked)[before : before + size])
        self.seek(start + len(block))
        return block


class Redactor:
    """Masks values in one stream. The output does not depend on how the input is split."""

    def __init__(self, values: Iterable[str]) -> None:
        if isinstance(values, Mapping):
            # Otherwise a dict of secrets would have its names masked, and not its values.
            values = values.values()
        self._patterns = {pattern for value in values for pattern in spellings(value)}
        self._tail = b""
        self._masked = 0
        """How much of the tail is covered by a mask that was already returned."""

    def feed(self, data: bytes) -> bytes:
        """Holds back only a suffix that could be the start of a secret."""
        text = self._tail + data
        return self._release(
            text, min((_partial_match(p, text) for p in self._patterns), default=len(text))
        )

    def flush(self) -> bytes:
        return self._release(self._tail, len(self._tail))

    def _release(self, text: bytes, cut: int) -> bytes:
        # A search for each is many times faster than one regular expression for all.
        spans = sorted((at, at + len(p)) for p in self._patterns for at in occurrences(p, text))
        pieces, done = list[bytes](), self._masked
        for start, end in spans:
            if start > cut:
                break
            # Values that overlap share a mask, so that no part of either shows.
            if start >= done:
                pieces += (text[done:start], MASK)
            done = max(done, end)
        pieces.append(text[done:cut])
        self._tail, self._masked = text[cut:], max(done - cut, 0)
        return b"".join(pieces)


def spellings(value: str) -> Iterator[bytes]:
    """A value and each of its lines: raw, and as escaped by repr, JSON and URL quoting."""
    for part in {value.strip(), *(line.strip() for line in value.splitlines())}:
        if len(part) >= MIN_LENGTH:
            in_url = quote(part, safe="", errors="surrogateescape")
            for spelling in (part, repr(part)[1:-1], json.dumps(part)[1:-1], in_url):
                yield spelling.encode(errors="surrogateescape")


def occurrences(pattern: bytes, text: bytes, start: int = 0) -> Iterator[int]:
    while (start := text.find(pattern, start)) >= 0:
        yield start
        start += 1


def _partial_match(pattern: bytes, text: bytes) -> int:
    """Where the longest suffix that is a prefix of `pattern` starts, or else the text's length."""
    view, size = memoryview(text), len(text)
    for head, reach in ((pattern[:MIN_LENGTH], len(pattern)), (pattern[:1], MIN_LENGTH)):
        for at in occurrences(head, text, max(size - reach + 1, 0)):
            if pattern.startswith(view[at:]):
                return at
    return size
