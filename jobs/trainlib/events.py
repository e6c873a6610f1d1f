"""Writes TensorBoard's event files. The few messages that takes are encoded here by hand.

Each attempt starts a file of its own and repeats the scores that its checkpoint holds. So the
newest file has the whole curve, even on a new host or in a run that resumes another.
"""

import struct
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import google_crc32c

FOLDER = "tensorboard"

_SESSION_START = 1
_DT_STRING = 7


class Events:
    """With no `output_dir` it writes nothing, which suits every host but the leader."""

    def __init__(self, output_dir: Path | None) -> None:
        self._folder = output_dir / FOLDER if output_dir else None
        self._path: Path | None = None

    def scalars(self, rows: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        """Each row is a step and its values by tag."""
        self._append(
            _summary(step, (_nested(1, tag.encode()) + _float(2, values[tag]) for tag in values))
            for step, values in rows
        )

    def image(self, tag: str, png: bytes, step: int) -> None:
        width, height = struct.unpack(">II", png[16:24])
        image = _whole(1, height) + _whole(2, width) + _nested(4, png)
        self._append([_summary(step, [_nested(1, tag.encode()) + _nested(4, image)])])

    def text(self, tag: str, text: str, step: int) -> None:
        # TensorBoard renders Markdown, where only indented text keeps its lines and asterisks.
        verbatim = "\n".join(f"    {line}" for line in text.splitlines())
        tensor = _whole(1, _DT_STRING) + _nested(2, b"") + _nested(8, verbatim.encode())
        plugin = _nested(1, _nested(1, b"text"))
        value = _nested(1, tag.encode()) + _nested(8, tensor) + _nested(9, plugin)
        self._append([_summary(step, [value])])

    def _append(self, events: Iterable[bytes]) -> None:
        if self._folder is None:
            return
        if self._path is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            # TensorBoard reads a folder's files in the order of their names.
            seconds, nanoseconds = divmod(time.time_ns(), 10**9)
            self._path = self._folder / f"events.out.tfevents.{seconds}.{nanoseconds:09d}"
            # The second tells it to drop the steps that an earlier attempt took and lost.
            opening = (_nested(3, b"brain.Event:2"), _nested(7, _whole(1, _SESSION_START)))
            self._path.write_bytes(b"".join(_record(_event(0, each)) for each in opening))
        with self._path.open("ab") as file:
            file.write(b"".join(map(_record, events)))


def _summary(step: int, values: Iterable[bytes]) -> bytes:
    return _event(step, _nested(5, b"".join(_nested(1, value) for value in values)))


def _event(step: int, content: bytes) -> bytes:
    return struct.pack("<Bd", 1 << 3 | 1, time.time()) + _whole(2, step) + content


def _nested(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _whole(field: int, number: int) -> bytes:
    return _varint(field << 3) + _varint(number)


def _float(field: int, number: float) -> bytes:
    return struct.pack("<Bf", field << 3 | 5, number)


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _record(content: bytes) -> bytes:
    length = struct.pack("<Q", len(content))
    return length + _masked_crc(length) + content + _masked_crc(content)


def _masked_crc(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
