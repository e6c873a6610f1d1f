"""manifest.json: the features, classes and shards of a dataset.

It is written last, so it also marks the dataset as complete. The example jobs have their own
parser (jobs/trainlib/data/manifest.py), because tpuctl is not installed on hosts.
"""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tpuctl.errors import BadInput

FILE_NAME = "manifest.json"
FORMAT = 1


@dataclass(frozen=True)
class Feature:
    """A `uint8` feature is the raw bytes of an array; an `int64` feature is a number.

    A `bytes` feature has any length: an encoded image, or text in UTF-8.
    """

    dtype: Literal["uint8", "int64", "bytes"]
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Shard:
    file: str
    count: int


@dataclass(frozen=True)
class Manifest:
    name: str
    features: Mapping[str, Feature]
    classes: tuple[str, ...]
    splits: Mapping[str, tuple[Shard, ...]]
    vocabulary: tuple[str, ...] = ()

    def write(self, folder: Path) -> None:
        document = {
            "format": FORMAT,
            "name": self.name,
            "features": {name: asdict(feature) for name, feature in self.features.items()},
            "classes": self.classes,
            "splits": {
                name: {
                    "count": sum(shard.count for shard in shards),
                    "shards": [asdict(shard) for shard in shards],
                }
                for name, shards in self.splits.items()
            },
        }
        if self.vocabulary:
            document["vocabulary"] = self.vocabulary
        (folder / FILE_NAME).write_text(json.dumps(document, indent=2) + "\n")


@dataclass(frozen=True)
class ManifestInfo:
    """A manifest, parsed leniently, since another tool's file may have the same name."""

    name: str = ""
    shards: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """For each file, its split and its number of records."""
    features: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    image_shape: tuple[int, ...] = ()
    """Of the raw `image` feature."""

    @classmethod
    def parse(cls, content: bytes, where: str) -> "ManifestInfo | None":
        """None if it is JSON, but not ours."""
        try:
            document = _document(content)
            if not isinstance(document, dict) or not {"format", "splits"} <= document.keys():
                return None
            if not isinstance(document["format"], int):
                return None
            if document["format"] != FORMAT:
                raise ValueError(f"it has format {document['format']}, not {FORMAT}")
            return cls._of(document)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise BadInput(
                f"Cannot read {where}.",
                cause=f"{type(error).__name__}: {error}.",
                remedy="Recreate the dataset with `tpuctl data convert`.",
            ) from error

    @classmethod
    def _of(cls, document: dict[str, Any]) -> "ManifestInfo":
        features = document.get("features") or {}
        return cls(
            name=str(document.get("name", "")),
            shards={
                str(shard["file"]): (split, int(shard["count"]))
                for split, part in document["splits"].items()
                for shard in part["shards"]
            },
            features=tuple(map(str, features)),
            classes=tuple(map(str, document.get("classes") or ())),
            image_shape=tuple(map(int, features.get("image", {}).get("shape") or ())),
        )

    def class_name(self, label: int | str) -> str:
        known = isinstance(label, int) and 0 <= label < len(self.classes)
        return self.classes[int(label)] if known else str(label)


def _document(content: bytes) -> object:
    try:
        return json.loads(content)
    except json.JSONDecodeError:
        # Speech datasets' manifests are often JSON Lines. The first line of ours is not JSON.
        with contextlib.suppress(ValueError):
            return json.loads(content.partition(b"\n")[0])
        raise
