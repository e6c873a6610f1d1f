"""A stretch of a file as a request's or a reply's body, so that no transfer is held in memory."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

BLOCK_BYTES = 256 * 1024


class FileTrouble(OSError):
    """The disk's failure, which must not be taken for the network's and tried again."""


@dataclass(frozen=True)
class Span:
    """Each use begins at `start` again, as a retry needs."""

    file: BinaryIO
    start: int
    size: int
    on_read: Callable[[int, bytes], None] = lambda offset, block: None

    def __iter__(self) -> Iterator[bytes]:
        for done in range(0, self.size, BLOCK_BYTES):
            wanted = min(BLOCK_BYTES, self.size - done)
            with _on_disk():
                self.file.seek(self.start + done)
                block = self.file.read(wanted)
            if len(block) < wanted:
                raise FileTrouble(f"{self.file.name} shrank while it was being uploaded")
            self.on_read(self.start + done, block)
            yield block

    def fill(self, read: Callable[[int], bytes]) -> bool:
        """Return whether there was enough to read."""
        done = 0
        while block := read(BLOCK_BYTES):
            with _on_disk():
                self.file.seek(self.start + done)
                done += self.file.write(block)
        return done >= self.size


@contextlib.contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileTrouble(*error.args) from error
