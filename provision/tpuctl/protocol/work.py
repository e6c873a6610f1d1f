"""What is saved of `~/work`, and what is said of it."""

from collections.abc import Iterable
from dataclasses import dataclass

MAX_BYTES = 1_000_000_000
MAX_FILES = 10_000
"""Both hold for each folder: one user's, on one machine."""
LIMIT = "1 GB and 10,000 files"
PERIOD_SECONDS = 60.0

# A summary travels in an object's metadata, which Google limits to 8 KiB.
_MAX_NAMES, _NAME_LENGTH = 3, 80


@dataclass(frozen=True)
class WorkSummary:
    files: int = 0
    bytes: int = 0
    """Of the files that are in the bucket."""
    left_out: int = 0
    """How many files did not fit, or cannot be read or named."""
    biggest: tuple[str, ...] = ()
    """Of those, made safe to print."""

    @property
    def omission(self) -> str:
        """The files left out, in words."""
        more = self.left_out - len(self.biggest)
        return ", ".join(self.biggest) + (f" and {more:,} more" if more else "")


@dataclass(frozen=True)
class WorkIndex:
    """Lies beside a folder's saved files, with their summary as its note."""

    executable: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """Biggest first."""


def shown(names: Iterable[str]) -> tuple[str, ...]:
    """The first few names, short and with nothing that a terminal would act on."""
    first = list(names)[:_MAX_NAMES]
    return tuple("".join(c if c.isprintable() else "?" for c in n[-_NAME_LENGTH:]) for n in first)


def total(summaries: Iterable[WorkSummary]) -> WorkSummary:
    each = list(summaries)
    return WorkSummary(
        sum(summary.files for summary in each),
        sum(summary.bytes for summary in each),
        sum(summary.left_out for summary in each),
        shown(name for summary in each for name in summary.biggest),
    )
