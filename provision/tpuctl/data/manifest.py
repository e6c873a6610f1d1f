"""manifest.json: the features, classes and shards of a dataset.

It is written last, so it also marks the dataset as complete. The bundled jobs have their own
parser (jobs/trainlib/data/manifest.py), because tpuctl is not installed on hosts.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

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
