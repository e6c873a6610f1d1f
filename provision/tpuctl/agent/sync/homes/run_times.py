"""Records when runs were active on this host, so the mirror leaves out the files that they made."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

_MAX_SPANS = 1000


class RunTimes:
    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            # A span that an earlier agent left open ended when that agent did.
            spans = [(a, min(b, time.time())) for a, b in json.loads(file.read_bytes())]
        except (OSError, ValueError, TypeError):
            spans = []
        self._spans: list[tuple[float, float]] = spans

    def created_by_run(self, status: os.stat_result) -> bool:
        for began, ended in reversed(self._spans):
            if status.st_ctime >= began:
                return status.st_ctime <= ended
        return False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        earlier, began = self._spans[-_MAX_SPANS:], time.time()
        self._store([*earlier, (began, math.inf)])
        try:
            yield
        finally:
            self._store([*earlier, (began, time.time())])

    def _store(self, spans: list[tuple[float, float]]) -> None:
        self._spans = spans
        with contextlib.suppress(OSError):
            self._file.write_text(json.dumps(spans))
