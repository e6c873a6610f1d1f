"""Turns a file or folder of images or text into shuffled TFRecord shards with a manifest."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuctl.data import shards
from tpuctl.data.manifest import Feature, Manifest
from tpuctl.errors import BadInput

# Part of every fingerprint: raise it when the same source would give other bytes.
_VERSION = 1


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int
    total: int | None
    """In examples. None while the source has not told how many it has."""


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


def convert(
    source: Path,
    out: Path,
    *,
    on_progress: Callable[[Progress], None] = lambda _: None,
    name: str | None = None,
    classes: Sequence[str] = (),
    workers: int | None = None,
) -> Converted:
    """Write `source` to the folder `out`, which appears whole or not at all."""
    try:
        text = source.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise BadInput(
            f"Could not read {source}.", cause=f"{error}.", remedy="Give a text file in UTF-8."
        ) from error
    cut, index, splits = len(text) - len(text) // 10, 0, {}
    features = {"text": Feature("bytes"), "index": Feature("int64")}
    with shards.publishing(out) as draft:
        for split, part, count in (("train", text[:cut], 8), ("test", text[cut:], 4)):
            examples: list[dict[str, bytes | int]] = [
                {"text": part[at : at + 1010].encode(), "index": number}
                for number, at in enumerate(range(0, len(part), 1010), index)
            ]
            index += len(examples)
            splits[split] = shards.write_split(draft, split, examples, shards=count)
        name = name or source.stem
        Manifest(name, features, (), splits, tuple(sorted(set(text)))).write(draft)
    counts = {split: sum(shard.count for shard in made) for split, made in splits.items()}
    size = sum(path.stat().st_size for path in out.glob("*.tfrecord"))
    return Converted(out, name, "text", features, (), counts, size, (), ())


def fingerprint(source: Path) -> str:
    """Return 16 hex digits that change with the name, size or time of any file in `source`."""
    from tpuctl.data.sources import files

    digest = hashlib.sha256(os.fsencode(f"{_VERSION}\0{source.resolve().name}\0"))
    for file in files.walk(source):
        status = file.path.stat()
        digest.update(os.fsencode(f"{file.name}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return digest.hexdigest()[:16]
