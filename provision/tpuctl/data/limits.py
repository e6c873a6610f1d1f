"""What a conversion refuses. docs/data-convert.md states the same numbers."""

from pathlib import Path

from tpuctl.errors import BadInput

CLASSES = 30_000
EXAMPLES = 20_000_000
SIDE = 20_000
PIXELS = 64_000_000
ARRAY_SIDE = 1024
FILE_BYTES = 256 << 20
"""Of a file that is read in one piece: an image or a pickled batch."""
ROW_CHARACTERS = 8 << 20
ARCHIVE_MEMBERS = 2_000_000


def expansion(stored: int) -> int:
    """Return how many bytes may come out of `stored` compressed ones."""
    return max(256 << 20, 200 * stored)


def require(path: Path, found: int, limit: int, unit: str) -> None:
    if found > limit:
        raise BadInput(
            f"{path} is beyond a limit.",
            cause=f"It needs {found:,} {unit}, and the most is {limit:,}.",
            remedy="Check that it is what you meant to convert; then shrink, split or unpack it.",
        )
