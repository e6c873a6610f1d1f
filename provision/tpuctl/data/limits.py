"""The size limits of `data convert`. docs/reference/data-formats.md states the same numbers."""

from pathlib import Path

from tpuctl.errors import BadInput

MAX_CLASSES = 30_000
MAX_EXAMPLES = 20_000_000
MAX_IMAGE_SIDE = 20_000
MAX_IMAGE_PIXELS = 64_000_000
MAX_ARRAY_SIDE = 1024
MAX_FILE_BYTES = 256 << 20
"""Of a file that is read in one piece: an image or a pickled batch."""
MAX_ROW_CHARACTERS = 8 << 20
MAX_ARCHIVE_FILES = 2_000_000


def max_unpacked_bytes(stored: int) -> int:
    """Return how many bytes may come out of `stored` compressed ones."""
    return max(256 << 20, 200 * stored)


def require(path: Path, found: int, limit: int, unit: str) -> None:
    if found > limit:
        raise BadInput(
            f"{path} exceeds a limit of `data convert`.",
            cause=f"It requires {found:,} {unit}, and the maximum is {limit:,}.",
            remedy="Check the path. If it is right, shrink, split or unpack the data first.",
        )
