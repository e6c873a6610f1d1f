"""Reads a data set's manifest.json, and decides which of its examples each process takes."""

import json
import math
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from trainlib.errors import JobError

FILE_NAME = "manifest.json"
FORMAT = 1


@dataclass(frozen=True)
class Shard:
    file: str
    count: int


@dataclass(frozen=True)
class Portion:
    """Every `stride`th record of `files`, read in order, from record `offset`: `count` in all."""

    files: tuple[str, ...]
    stride: int
    offset: int
    count: int


@dataclass(frozen=True)
class Split:
    shards: tuple[Shard, ...]

    @property
    def count(self) -> int:
        return sum(shard.count for shard in self.shards)

    def portion(self, process: int, processes: int) -> Portion:
        """Portions never overlap, and together they are the whole split.

        Files are dealt to as many groups of processes as divide both numbers, and a group's
        members take turns by record. So the shares stay even with more processes than files.
        """
        groups = math.gcd(len(self.shards), processes)
        offset, group = divmod(process, groups)
        shards, stride = self.shards[group::groups], processes // groups
        records = sum(shard.count for shard in shards)
        files = tuple(shard.file for shard in shards)
        return Portion(files, stride, offset, len(range(offset, records, stride)))

    def portion_sizes(self, processes: int) -> list[int]:
        return [self.portion(process, processes).count for process in range(processes)]


@dataclass(frozen=True)
class Manifest:
    name: str
    image_shape: tuple[int, ...]
    classes: tuple[str, ...]
    train: Split
    test: Split

    @classmethod
    def parse(cls, content: bytes) -> "Manifest":
        try:
            document = json.loads(content)
            if document["format"] != FORMAT:
                raise JobError(
                    f"The data's {FILE_NAME} has format {document['format']}, but this job reads "
                    f"format {FORMAT}. Use one version of tpuctl for both."
                )
            return cls(
                name=document["name"],
                image_shape=tuple(document["features"]["image"]["shape"]),
                classes=tuple(document["classes"]),
                train=_split(document["splits"]["train"]),
                test=_split(document["splits"]["test"]),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise JobError(
                f"The data's {FILE_NAME} does not describe labelled images with a train and a "
                f"test split ({type(error).__name__}: {error})."
            ) from error


def _split(document: Any) -> Split:
    split = Split(tuple(Shard(shard["file"], int(shard["count"])) for shard in document["shards"]))
    if not split.count:
        raise ValueError("a split is empty")
    for shard in split.shards:
        if PurePosixPath(shard.file).name != shard.file:
            raise ValueError(f"{shard.file!r} is not a plain file name")
    return split
