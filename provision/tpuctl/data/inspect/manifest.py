"""Parses manifest.json leniently, since another tool's file may have the same name."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tpuctl.data.manifest import FORMAT
from tpuctl.errors import BadInput


@dataclass(frozen=True)
class ManifestInfo:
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
