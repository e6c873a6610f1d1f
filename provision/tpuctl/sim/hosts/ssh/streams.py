"""The pipes or the terminal between a session and its process."""

import asyncio
import contextlib
import fcntl
import os
import struct
import termios
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_CHUNK = 65536
# Terminal modes by their number in RFC 4254, as a position among the attributes and a flag.
_MODES = (
    (36, 0, termios.ICRNL),
    (50, 3, termios.ISIG),
    (51, 3, termios.ICANON),
    (53, 3, termios.ECHO),
    (70, 1, termios.OPOST),
    (72, 1, termios.ONLCR),
)


@dataclass
class Streams:
    """`ours` and `theirs` are ends of standard input, output and error, in that order."""

    ours: dict[int, int]
    theirs: list[int]

    @classmethod
    def pipes(cls) -> "Streams":
        (stdin, feed), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        return cls({0: feed, 1: output, 2: errors}, [stdin, stdout, stderr])

    @classmethod
    def terminal(cls, modes: Mapping[int, int]) -> "Streams":
        master, slave = os.openpty()
        attributes = termios.tcgetattr(slave)
        for number, position, flag in _MODES:
            if number in modes:
                attributes[position] = attributes[position] & ~flag | flag * bool(modes[number])
        termios.tcsetattr(slave, termios.TCSANOW, attributes)
        return cls({0: os.dup(master), 1: master}, [slave] * 3)

    def __post_init__(self) -> None:
        for descriptor in self.ours.values():
            os.set_blocking(descriptor, False)

    def resize(self, width: int, height: int) -> None:
        size = struct.pack("HHHH", min(height, 65535), min(width, 65535), 0, 0)
        with contextlib.suppress(OSError, KeyError):
            fcntl.ioctl(self.ours[1], termios.TIOCSWINSZ, size)

    def read_now(self, stream: int) -> bytes | None:
        """Return None if there is nothing yet, and no bytes at the end."""
        try:
            return os.read(self.ours[stream], _CHUNK)
        except BlockingIOError:
            return None
        except OSError:
            # How Linux says that nobody has the terminal open any more.
            return b""

    async def read(self, stream: int) -> bytes:
        loop = asyncio.get_running_loop()
        # A process that prints without pause must not keep the other sessions waiting.
        await asyncio.sleep(0)
        while (data := self.read_now(stream)) is None:
            await _ready(self.ours[stream], loop.add_reader, loop.remove_reader)
        return data

    async def write(self, data: bytes) -> None:
        """What a process no longer reads is dropped."""
        loop = asyncio.get_running_loop()
        while data:
            try:
                data = data[os.write(self.ours[0], data) :]
            except BlockingIOError:
                await _ready(self.ours[0], loop.add_writer, loop.remove_writer)
            except OSError:
                return

    def end_input(self) -> None:
        os.close(self.ours.pop(0))

    def close_theirs(self) -> None:
        for descriptor in set(self.theirs):
            os.close(descriptor)
        self.theirs = []

    def close(self) -> None:
        """Closing a terminal hangs its process up. Closing pipes does nothing to it."""
        self.close_theirs()
        while self.ours:
            os.close(self.ours.popitem()[1])


async def _ready(
    descriptor: int,
    watch: Callable[[int, Callable[[], None]], None],
    unwatch: Callable[[int], bool],
) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
