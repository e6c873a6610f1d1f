"""Reads a pickle of plain values and byte arrays, without running anything that it names."""

import io
import pickle
import pickletools
from typing import Any

from tpuctl.data.errors import unreadable
from tpuctl.data.sources.files import File

# Hashing deeply nested tuples overflows the C stack. An array needs five.
_MAX_TUPLES = 24


class Array:
    """Stands in for NumPy's arrays and types, whose own loaders trust their input."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments
        self.state: object = None

    def __setstate__(self, state: object) -> None:
        self.state = state

    def rows_of_bytes(self) -> tuple[object, bytes] | None:
        """Return the shape and content, if this is an array of uint8 in row-major order."""
        match self.state, self.arguments:
            case (_, shape, Array() as dtype, False | 0, bytes() as content), _:
                pass
            case None, (bytes() | bytearray() as buffer, Array() as dtype, shape, "C"):
                content = bytes(buffer)
            case _:
                return None
        return (shape, content) if dtype.arguments[:1] in (("u1",), (b"u1",)) else None


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # New functions each time, because a pickle can set attributes on what it is given.
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: str.encode(text, "latin-1")
        replaced = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in replaced:
            return lambda *arguments: Array(*arguments)
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def load(file: File, content: bytes) -> object:
    stream = io.BytesIO(content)
    try:
        _check(stream)
        stream.seek(0)
        return _Unpickler(stream, encoding="bytes").load()
    except Exception as error:  # The pickle module promises no particular kind.
        cause = f"The pickle is damaged or unsafe near byte {stream.tell():,}: {str(error)[:200]}."
        raise unreadable(file.where, cause) from error


def _check(stream: io.BytesIO) -> None:
    """Walk the opcodes first: the unpickler allocates whatever a length or a slot number says."""
    tuples = 0
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        tuples += "TUPLE" in opcode.name
        if tuples > _MAX_TUPLES or ("PUT" in opcode.name and (argument or 0) > count + 1):
            raise ValueError("it is not laid out like a batch of images")
