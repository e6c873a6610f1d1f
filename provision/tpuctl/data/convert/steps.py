"""The steps of one conversion: unpack, read, choose the splits, write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tpuctl.data import limits
from tpuctl.data.convert import shards
from tpuctl.data.convert.result import Converted, Progress
from tpuctl.data.manifest import Feature, Manifest
from tpuctl.data.sources import (
    archives,
    classes,
    detect,
    encoding_checks,
    files,
    pixels,
    splits,
)
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Dataset, ReadContext, Split
from tpuctl.data.sources.tables import pixel_tables
from tpuctl.errors import BadInput

# Enough for an .npz in a .zip, and an end to archives that contain themselves.
_MAX_NESTED = 2


@dataclass(frozen=True)
class Conversion:
    source: Path
    name: str
    classes: tuple[str, ...]
    label_column: str | None
    encoding: str | None
    shape: str | None
    workers: int
    on_progress: Callable[[Progress], None]

    def run(self, members: Sequence[File], draft: Path, *, scratch: Path) -> Converted:
        if self.shape:
            pixels.parse(self.shape)
        byte_limit = limits.max_unpacked_bytes(sum(file.size for file in members))
        advance = self._stage("Reading", None)
        encoding = self.encoding and encoding_checks.parse_option(self.encoding)
        context = ReadContext(
            self.source, scratch, byte_limit, advance, self.label_column, encoding, self.shape
        )
        kinds = detect.group_by_kind(members)
        for depth in range(_MAX_NESTED):
            if packed := detect.archives_to_unpack(kinds):
                inner = archives.unpack(packed, scratch / f"unpacked-{depth}", byte_limit)
                outer = [file for file in members if file not in packed]
                members, kinds = [*inner, *outer], detect.group_by_kind(inner)
                # Tables next to an archive label its images, but notes are no part of its text.
                beside = [it for it in outer if kinds["image"] or it.base.endswith(".csv")]
                for kind, found_beside in detect.group_by_kind(beside).items():
                    kinds[kind] += found_beside
        found = self._with_names(detect.read(kinds, context), members, context)
        return self._write(found, context, draft, members)

    def _with_names(self, found: Dataset, members: Sequence[File], context: ReadContext) -> Dataset:
        """If the classes are only numbers, take their names from a file such as classes.txt."""
        labels = [part.numbers for part in found.parts.values() if part.key == "label"]
        if not labels or not all(name.isdecimal() for name in found.classes):
            return found
        highest = max(int(numbers.max()) for numbers in labels)
        numbers = [int(name) for name in found.classes] or list(range(highest + 1))
        if moved := [at for at, number in enumerate(numbers) if number != at]:
            context.notes.append(
                "Labels are numbered from 0 without gaps, so the class "
                f"{found.classes[moved[0]]!r} has the label {moved[0]}."
            )
        if self.classes:
            return found
        unused = [it for it in classes.name_files(members) if not it.is_junk]
        unused = [it for it in unused if it not in found.used]
        lowest = min(int(it.min()) for it in labels) if not found.classes else 0
        names, origin = classes.names_for(numbers[min(lowest, 1) :], unused, context)
        if not names:
            return found
        if not found.classes:
            numbers = list(range(max(names) + 1))
        named = tuple(names.get(number, str(number)) for number in numbers)
        return replace(found, classes=named, used=[*found.used, *origin])

    def _write(
        self, found: Dataset, context: ReadContext, draft: Path, members: Sequence[File]
    ) -> Converted:
        used = set(found.used)
        texts = {file: it for file, it in context.encodings.items() if file in used}
        # Of a table of pixels, only the classes' names can depend on the encoding.
        if found.kind != pixel_tables.KIND or not "".join(found.classes).isascii():
            encoding_checks.require_clear(texts, context)
        parts = splits.resolve(found, context)
        names = self._classes(found, parts)
        counts = {split: len(part.positions) for split, part in parts.items()}
        advance = self._stage("Writing", sum(counts.values()))
        written = {
            split: shards.write(
                draft, split, found.key, part, workers=self.workers, advance=advance
            )
            for split, part in parts.items()
        }
        size = sum(path.stat().st_size for path in draft.iterdir())
        features = {found.key: found.feature}
        features.update((part.key, Feature("int64")) for part in parts.values())
        Manifest(self.name, features, names, written, found.vocabulary).write(draft)
        return Converted(
            folder=draft,
            name=self.name,
            kind=found.kind,
            features=features,
            classes=names,
            counts=counts,
            size=size,
            notes=tuple(map(files.printable, [*context.notes, *found.later_notes()])),
            skipped=tuple(files.printable(file.name) for file in members if file not in used),
            class_counts={
                split: tuple(np.bincount(part.numbers, minlength=len(names)).tolist())
                for split, part in parts.items()
                if part.key == "label"
            },
            encodings={files.printable(file.name): it for file, it in texts.items()},
        )

    def _classes(self, found: Dataset, parts: Mapping[str, Split]) -> tuple[str, ...]:
        labeled = [part for part in parts.values() if part.key == "label"]
        needed = max((int(part.numbers.max()) + 1 for part in labeled), default=0)
        limits.require(self.source, needed, limits.MAX_CLASSES, "classes")
        if self.classes and (len(self.classes) < needed or found.vocabulary):
            raise BadInput(
                f"--classes does not match {self.source}.",
                cause=f"The source has {needed:,} classes, but {len(self.classes):,} were named.",
                remedy="Give one name for each label, starting with label 0.",
            )
        for label, (own, given) in enumerate(zip(found.classes, self.classes, strict=False)):
            # Names do not reorder the labels, so this would put one class under another's name.
            if given != own and given in found.classes:
                raise BadInput(
                    f"--classes does not match {self.source}.",
                    cause=f"Label {label} is the class {own!r}, and would be renamed {given!r}.",
                    remedy="Leave out --classes, or give the names in the source's order.",
                )
        return self.classes or found.classes or tuple(map(str, range(needed)))

    def _stage(self, stage: str, total: int | None) -> Callable[[int], None]:
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self.on_progress(Progress(stage, done, total))

        advance(0)
        return advance
