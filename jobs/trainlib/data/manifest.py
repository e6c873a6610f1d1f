"""Parses a dataset's manifest.json, and assigns its records to processes."""

import json
import math
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePosixPath
from typing import Any

from trainlib.errors import JobError

FILE_NAME = "manifest.json"
FORMAT = 1

_MANY_FILES_EACH = 3


class Kind(Enum):
    RAW = "raw images"
    ENCODED = "JPEG or PNG images"
    TEXT = "text"


@dataclass(frozen=True)
class Shard:
    file: str
    count: int
    estimated: bool = False


@dataclass(frozen=True)
class Assignment:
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

    def assignment(self, process: int, processes: int) -> Assignment:
        """Assignments never overlap, and together they are the whole split.

        Files are dealt to as many groups of processes as divide both numbers, and a group's
        members take turns by record. So the shares stay even with more processes than files.
        With many files, one more or less matters little, and each is downloaded only once.
        """
        many = len(self.shards) >= _MANY_FILES_EACH * processes
        groups = processes if many else math.gcd(len(self.shards), processes)
        offset, group = divmod(process, groups)
        shards, stride = self.shards[group::groups], processes // groups
        records = sum(shard.count for shard in shards)
        files = tuple(shard.file for shard in shards)
        return Assignment(files, stride, offset, len(range(offset, records, stride)))

    def counts_per_process(self, processes: int) -> list[int]:
        return [self.assignment(process, processes).count for process in range(processes)]


@dataclass(frozen=True)
class Manifest:
    """Only raw images have an `image_shape`. Text has a `vocabulary` and no `classes`."""

    name: str
    image_shape: tuple[int, ...]
    classes: tuple[str, ...]
    train: Split
    test: Split
    kind: Kind = Kind.RAW
    unlabelled: Split | None = None
    vocabulary: tuple[str, ...] = ()
    label_feature: str = "label"
    first_label: int = 0

    @classmethod
    def parse(cls, content: bytes) -> "Manifest":
        try:
            document = json.loads(content)
            if document["format"] != FORMAT:
                raise JobError(
                    f"The data's {FILE_NAME} has format {document['format']}, but this job reads "
                    f"format {FORMAT}. Use one version of tpuctl for both."
                )
            features, splits = document["features"], document["splits"]
            kind = _kind(features)
            return cls(
                name=document["name"],
                image_shape=_image_shape(features["image"]) if kind is Kind.RAW else (),
                classes=tuple(document.get("classes") or ()),
                train=_split(splits["train"]),
                test=_split(splits["test"]),
                kind=kind,
                unlabelled=_split(splits["unlabelled"]) if "unlabelled" in splits else None,
                vocabulary=tuple(document["vocabulary"]) if kind is Kind.TEXT else (),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise JobError(
                f"The data's {FILE_NAME} does not describe images or text with a train and a "
                f"test split ({type(error).__name__}: {error})."
            ) from error

    def require(self, *kinds: Kind) -> None:
        if self.kind not in kinds:
            suited = "shakespeare" if self.kind is Kind.TEXT else "resnet"
            raise JobError(
                f"The dataset {self.name} contains {self.kind.value}, but this job trains on "
                f"{' or '.join(kind.value for kind in kinds)}. "
                f"Choose other --data, or another job, such as {suited}."
            )


def _kind(features: Any) -> Kind:
    for feature, kind in (
        ("image", Kind.RAW),
        ("image/encoded", Kind.ENCODED),
        ("text", Kind.TEXT),
    ):
        if feature in features:
            return kind
    raise ValueError(
        f"its features are {', '.join(features)}, and not image, image/encoded or text"
    )


def _image_shape(feature: Any) -> tuple[int, ...]:
    shape = tuple(feature["shape"])
    if feature["dtype"] != "uint8" or len(shape) != 3:
        raise ValueError(f"its images are {feature['dtype']} {shape}, and not uint8 (H, W, C)")
    return shape


def _split(document: Any) -> Split:
    split = Split(tuple(Shard(shard["file"], int(shard["count"])) for shard in document["shards"]))
    if not split.count:
        raise ValueError("a split is empty")
    for shard in split.shards:
        if PurePosixPath(shard.file).name != shard.file:
            raise ValueError(f"{shard.file!r} is not a plain file name")
    return split
