"""The progress reports and the result of a conversion."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tpuctl.data.manifest import Feature


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    total: int | None
    """In examples. None while the source has not been counted."""


@dataclass(frozen=True)
class Converted:
    folder: Path
    name: str
    kind: str
    """What the source was found to be, such as "IDX files"."""
    features: Mapping[str, Feature]
    classes: tuple[str, ...]
    counts: Mapping[str, int]
    size: int
    """Of all shards, in bytes."""
    notes: tuple[str, ...]
    """Sentences on what was decided for the user, such as where the test split came from."""
    skipped: tuple[str, ...]
    """Every file of the source that was not used."""
    class_counts: Mapping[str, tuple[int, ...]]
    """For each labeled split, how many examples each of `classes` has."""
    encodings: Mapping[str, str]
    """For each text file and table that was used, the encoding that it was read in."""
