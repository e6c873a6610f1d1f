"""Reads a file with secrets' values starred out, so that none reaches the bucket."""

import io
import os
from collections.abc import Callable, Sequence
from typing import BinaryIO

from tpuctl.agent.run.secrets import occurrences


class MaskedFile(io.BufferedReader):
    """A mask is as long as its value, which keeps a binary format's offsets right.

    What a read returns does not depend on where it is cut, so an upload can go back and retry.
    """

    def __init__(self, file: BinaryIO, values: Sequence[bytes], found: Callable[[], None]) -> None:
        with file:
            super().__init__(io.FileIO(os.dup(file.fileno())))
        self._values, self._found = values, found
        self._reach = max(map(len, values)) - 1

    def read(self, size: int | None = -1) -> bytes:
        start = self.tell()
        size = os.fstat(self.fileno()).st_size if size is None or size < 0 else size
        before = min(start, self._reach)
        around = os.pread(self.fileno(), before + size + self._reach, start - before)
        masked = bytearray(around)
        for value in self._values:
            for at in occurrences(value, around):
                masked[at : at + len(value)] = b"*" * len(value)
                self._found()
        block = bytes(memoryview(masked)[before : before + size])
        self.seek(start + len(block))
        return block
