"""Serves image files as examples: raw if all are small and of one size, or else encoded."""

import math
import threading
import time
from collections.abc import Sequence

from tpuctl.data.manifest import Feature
from tpuctl.data.sources.files import File
from tpuctl.data.sources.images import transcode
from tpuctl.data.sources.model import ReadContext
from tpuctl.errors import BadInput
from tpuctl.units import first_few

_MAX_RAW_SIDE = 96
_SEARCH_SECONDS = 10


class ImageFiles:
    decodes = True

    def __init__(self, files: Sequence[File], context: ReadContext) -> None:
        self._files, self._context = files, context
        self._lock = threading.Lock()
        self._error: BadInput | None = None
        self.converter = transcode.Converter(files)
        try:
            self._shape = self._raw_shape()
        except BadInput as error:
            raise self._with_other_bad_files(error) from error
        if self._shape:
            self.key, self.feature = "image", Feature("uint8", self._shape)
            self.size = len(files) * math.prod(self._shape)
        else:
            self.key, self.feature = "image/encoded", Feature("bytes")
            self.size = sum(file.size for file in files)

    def __len__(self) -> int:
        return len(self._files)

    def fetch(self, positions: Sequence[int]) -> list[bytes]:
        try:
            if self._shape:
                return [self.converter.raw(self._files[at], self._shape[2]) for at in positions]
            return [self.converter.encoded(self._files[at]) for at in positions]
        except BadInput as error:
            raise self._with_other_bad_files(error) from error

    def _with_other_bad_files(self, first: BadInput) -> BadInput:
        """Scraped sets have many bad files, and finding one per run would take hours."""
        with self._lock:
            if self._error is None:
                errors: list[tuple[str, BadInput]] = []
                checked, deadline = 0, time.monotonic() + _SEARCH_SECONDS
                while checked < len(self._files) and time.monotonic() < deadline:
                    try:
                        self.converter.encoded(self._files[checked])
                    except BadInput as error:
                        errors.append((self._files[checked].name, error))
                    checked += 1
                # Whichever thread failed first, the message is about the same file.
                first = errors[0][1] if errors else first
                others = first_few((name for name, _ in errors[1:]), 50)
                more = f" These cannot be read either: {others}." if others else ""
                if checked < len(self._files):
                    more += f" Only the first {checked:,} images were checked for more."
                self._error = BadInput(first.problem, cause=first.cause + more, remedy=first.remedy)
            return self._error

    def _raw_shape(self) -> tuple[int, int, int] | None:
        first = self._files[0]
        height, width, channels = transcode.shape(first)
        if max(height, width) > _MAX_RAW_SIDE:
            return None
        for file in self._files:
            shape = transcode.shape(file)
            if shape[:2] != (height, width):
                self._context.notes.append(
                    f"{file.name} and {first.name} differ in size, so images are stored encoded."
                )
                return None
            channels = max(channels, shape[2])
            self._context.advance(1)
        return height, width, channels
