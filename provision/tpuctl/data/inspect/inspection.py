"""Reads every record of a data set, and says what it holds and whether its manifest is true."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tpuctl import units
from tpuctl.data import manifest
from tpuctl.data.inspect.contact_sheet import Sheet
from tpuctl.data.inspect.files import FileSet
from tpuctl.data.inspect.manifest import ManifestInfo
from tpuctl.data.inspect.totals import FeatureInfo, Tally, labels_of
from tpuctl.data.tfrecord import example, reader
from tpuctl.errors import BadInput

_SPLIT = re.compile(r"(?<![a-z])(train|validation|valid|val|eval|test|unlabelled)(?:ing)?(?![a-z])")
_SHOWN_PROBLEMS = 10


@dataclass(frozen=True)
class FileInfo:
    name: str
    split: str
    records: int
    bytes: int
    compression: str


@dataclass(frozen=True)
class SplitInfo:
    files: int
    records: int
    classes: Mapping[str, int]


@dataclass(frozen=True)
class Inspection:
    source: str
    manifest: str | None
    """The name in the manifest, if there is one."""
    records: int
    bytes: int
    splits: Mapping[str, SplitInfo]
    features: tuple[FeatureInfo, ...]
    files: tuple[FileInfo, ...]
    warnings: tuple[str, ...]
    sheet: Path | None


def inspect(
    file_set: FileSet, *, sheet: Path | None = None, on_progress: Callable[[str], None]
) -> Inspection:
    """Raises BadInput, naming every bad file, unless all is well."""
    found = file_set.read_manifest()
    found = None if found and file_set.only and file_set.only not in found.shards else found
    declared, names = found or ManifestInfo(), file_set.shards(found)
    source = file_set.where(file_set.only) if file_set.only else file_set.root
    if not names and not declared.shards:
        raise BadInput(
            f"{source} holds no TFRecord file.",
            cause=f"It has {units.count(len(file_set.sizes), 'file')}, and none starts like one.",
            remedy="`tpuctl data convert` makes them from images, tables and text.",
        )
    tally, pictures = Tally(), Sheet(sheet, declared) if sheet else None
    files, damage = list[FileInfo](), list[BadInput]()
    untold = stretch = max(sum(file_set.sizes.values()) // 20, 10**7)
    for index, name in enumerate(names):
        if untold >= stretch:
            on_progress(f"reading file {index + 1:,} of {len(names):,}")
            untold = 0
        untold += file_set.sizes[name]
        split, count = _split_of(name, declared), 0
        try:
            with file_set.open(name) as file:
                records = reader.Records(file.read, file_set.where(name))
                for features in _examples(records, file_set.where(name)):
                    count += 1
                    tally.add(split, features)
                    if pictures:
                        pictures.offer(features, labels_of(features))
        except BadInput as error:
            damage.append(error)
        else:
            files.append(FileInfo(name, split, count, file_set.sizes[name], records.compression))
    if damage:
        raise _together(damage)
    inspection = Inspection(
        source=source,
        manifest=found.name if found else None,
        records=sum(file.records for file in files),
        bytes=sum(file.bytes for file in files),
        splits=_splits(files, tally, declared),
        features=tally.features,
        files=tuple(files),
        warnings=tuple(_doubts(files, tally, declared)),
        sheet=sheet,
    )
    if found and (broken := list(_broken(found, inspection, whole=not file_set.only))):
        raise BadInput(
            f"{source} does not match its {manifest.FILE_NAME}.",
            cause=_some(broken),
            remedy="Copy the data set again, or make it again from its source.",
        )
    if pictures:
        pictures.save()
    return inspection


def _examples(records: reader.Records, where: str) -> Iterator[dict[str, example.Values]]:
    for record in records:
        try:
            yield example.decode(record.payload)
        except example.NotExample as error:
            place = records.place(record.number, record.offset)
            events = ".tfevents." in where or b"brain.Event" in record.payload[:60]
            raise BadInput(
                f"{where} has no tf.train.Example at {place}.",
                cause=f"The record's CRCs are right, but {error}.",
                remedy="It is a TensorBoard log: open it with TensorBoard."
                if events
                else "A TFRecord can hold any bytes. Read it with the program that wrote it.",
            ) from None


def _split_of(name: str, declared: ManifestInfo) -> str:
    if declared.shards:
        return declared.shards.get(name, ("unlisted", 0))[0]
    return match[1] if (match := _SPLIT.search(name.lower())) else "all"


def _splits(files: list[FileInfo], tally: Tally, declared: ManifestInfo) -> dict[str, SplitInfo]:
    splits = {}
    for split in sorted({file.split for file in files}, key=lambda name: (name != "train", name)):
        own, seen = [file for file in files if file.split == split], tally.labels[split]
        # A class with no example is the very thing to notice.
        labels = {*seen, *range(len(declared.classes) if seen else 0)}
        classes: Counter[str] = Counter()
        for label in sorted(labels, key=lambda label: (isinstance(label, str), label)):
            classes[declared.class_name(label)] += seen[label]
        splits[split] = SplitInfo(len(own), sum(file.records for file in own), dict(classes))
    return splits


def _doubts(files: list[FileInfo], tally: Tally, declared: ManifestInfo) -> Iterator[str]:
    if empty := [file.name for file in files if not file.records]:
        yield f"{units.count(len(empty), 'file')} with no record, such as {empty[0]}."
    if strays := [
        file.name for file in files if declared.shards and file.name not in declared.shards
    ]:
        yield f"{units.count(len(strays), 'file')} not in the manifest, such as {strays[0]}."
    if tally.too_many_labels:
        yield "The labels have too many values to be classes, so they were not counted."
    for feature in tally.features:
        if feature.not_finite:
            yield f"{feature.name} has {units.count(feature.not_finite, 'NaN or infinite value')}."


def _broken(declared: ManifestInfo, found: Inspection, *, whole: bool) -> Iterator[str]:
    counts = {file.name: file.records for file in found.files}
    for name, (_, count) in declared.shards.items():
        if name in counts and counts[name] != count:
            yield f"{name} has {units.count(counts[name], 'record')}, and should have {count:,}."
        elif name not in counts and whole:
            yield f"{name} is missing."
    if not whole or "unlisted" in found.splits or not found.records:
        return
    ranges = {feature.name: feature.range for feature in found.features}
    yield from (f"No record has {name}." for name in declared.features if name not in ranges)
    size = math.prod(declared.image_shape)
    if declared.image_shape and ranges.get("image") not in (None, (size, size)):
        yield f"Not every image has the {size:,} bytes of its shape."
    low, high = ranges.get("label") or (0, 0)
    if declared.classes and (low < 0 or high >= len(declared.classes)):
        yield f"Labels run from {low} to {high}, but there are {len(declared.classes)} classes."


def _together(damage: list[BadInput]) -> BadInput:
    if len(damage) == 1:
        return damage[0]
    cause = _some([f"{error.problem} {error.cause}" for error in damage])
    return BadInput(f"{len(damage):,} files cannot be read.", cause=cause, remedy=damage[0].remedy)


def _some(lines: list[str]) -> str:
    rest = len(lines) - _SHOWN_PROBLEMS
    return "\n".join(lines[:_SHOWN_PROBLEMS] + [f"And {rest:,} more."] * (rest > 0))
