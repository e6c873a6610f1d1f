"""Keeps the startup messages of native libraries out of the job's log."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO


@contextmanager
def suppressed(stream: TextIO) -> Iterator[None]:
    """Hold back all that is written to the stream's descriptor, and show it only on failure."""
    descriptor = stream.fileno()
    stream.flush()
    original = os.dup(descriptor)
    with tempfile.TemporaryFile() as held:
        try:
            try:
                os.dup2(held.fileno(), descriptor)
                yield
            finally:
                stream.flush()
                os.dup2(original, descriptor)
                os.close(original)
        except BaseException:
            held.seek(0)
            sys.stderr.write(held.read().decode(errors="replace"))
            raise
