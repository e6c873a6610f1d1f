"""Serves image files as examples, and counts the changes that converting them made."""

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
# Cameras and scanners keep 10, 12 or 14 bits in 16. Taking the upper 8 would leave them black.
_WHITE_LEVELS = {False: (255, 1023, 4095, 16383, 65535), True: (1, 255)}
_SEARCH_SECONDS = 10


class ImageFiles:
    decodes = True

    def __init__(self, files: Sequence[File], context: ReadContext) -> None:
        self._files, self._context = files, context
        self._lock = threading.RLock()
        self._changes: dict[str, set[str]] = {}
        self._whites: dict[bool, float] = {}
        self._error: BadInput | None = None
        self._converter = transcode.Converter(self._changed, self._white)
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
                return [self._converter.raw(self._files[at], self._shape[2]) for at in positions]
            return [self._converter.encoded(self._files[at]) for at in positions]
        except BadInput as error:
            raise self._with_other_bad_files(error) from error

    def changes(self) -> list[str]:
        return [
            f"Images that {change}: {len(names):,}, such as {min(names)}."
            for change, names in sorted(self._changes.items())
        ]

    def _changed(self, file: File, change: str) -> None:
        self._changes.setdefault(change, set()).add(file.name)

    def _white(self, is_float: bool) -> float:
        """One scale for all images, so that a dark one stays darker than a bright one."""
        with self._lock:
            if is_float not in self._whites:
                *lower, highest = _WHITE_LEVELS[is_float]
                top = 0.0
                for file in self._files:
                    if (top := max(top, transcode.brightest(file, is_float))) > lower[-1]:
                        break
                self._whites[is_float] = next((it for it in lower if top <= it), highest)
            return self._whites[is_float]

    def _with_other_bad_files(self, first: BadInput) -> BadInput:
        """Scraped sets have many bad files, and finding one per run would take hours."""
        with self._lock:
            if self._error is None:
                errors: list[tuple[str, BadInput]] = []
                checked, deadline = 0, time.monotonic() + _SEARCH_SECONDS
                while checked < len(self._files) and time.monotonic() < deadline:
                    try:
                        self._converter.encoded(self._files[checked])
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
