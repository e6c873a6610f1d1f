"""The steps of one conversion: unpack, read, settle the splits, write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tpuctl.data import limits
from tpuctl.data.convert import shuffling
from tpuctl.data.convert.result import Converted, Progress
from tpuctl.data.manifest import Feature, Manifest
from tpuctl.data.sources import (
    archives,
    classes,
    decoding,
    detect,
    files,
    pixels,
    split_names,
    splits,
)
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Found, Part, Reading
from tpuctl.data.sources.tables import pixel_tables
from tpuctl.errors import BadInput

# Enough for an .npz in a .zip, and an end to archives that hold themselves.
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
        budget = limits.expansion(sum(file.path.stat().st_size for file in members))
        advance = self._stage("Reading", None)
        encoding = self.encoding and decoding.checked(self.encoding)
        reading = Reading(
            self.source, scratch, budget, advance, self.label_column, encoding, self.shape
        )
        origins: dict[Path, Path] = {}
        try:
            kinds = detect.sort(members)
            for depth in range(_MAX_NESTED):
                if packed := detect.packed(kinds):
                    inner = _unpack(packed, scratch / f"unpacked-{depth}", origins, budget)
                    outer = [file for file in members if file not in packed]
                    members, kinds = [*inner, *outer], detect.sort(inner)
                    # Tables beside an archive label its images, but notes are no part of its text.
                    beside = [it for it in outer if kinds["image"] or it.base.endswith(".csv")]
                    for kind, found_beside in detect.sort(beside).items():
                        kinds[kind] += found_beside
            found = self._with_names(detect.read(kinds, reading), members, reading)
            return self._write(found, reading, draft, members)
        except BadInput as error:
            if not origins:
                raise
            # The scratch folder is about to go, and the user knows the file by its archive.
            problem = error.problem
            for folder, origin in reversed(origins.items()):
                problem = problem.replace(str(folder), str(origin))
            raise type(error)(problem, cause=error.cause, remedy=error.remedy) from error

    def _with_names(self, found: Found, members: Sequence[File], reading: Reading) -> Found:
        """Give classes that are bare numbers the names that a file beside them has."""
        labels = [part.numbers for part in found.parts.values() if part.key == "label"]
        if not labels or not all(name.isdecimal() for name in found.classes):
            return found
        highest = max(int(numbers.max()) for numbers in labels)
        numbers = [int(name) for name in found.classes] or list(range(highest + 1))
        if moved := [at for at, number in enumerate(numbers) if number != at]:
            reading.notes.append(
                "Labels count from 0 without gaps, so the class "
                f"{found.classes[moved[0]]!r} has the label {moved[0]}."
            )
        if self.classes:
            return found
        unused = [it for it in classes.name_files(members) if not it.is_litter]
        unused = [it for it in unused if it not in found.used]
        lowest = min(int(it.min()) for it in labels) if not found.classes else 0
        names, origin = classes.names_for(numbers[min(lowest, 1) :], unused, reading)
        if not names:
            return found
        if not found.classes:
            numbers = list(range(max(names) + 1))
        named = tuple(names.get(number, str(number)) for number in numbers)
        return replace(found, classes=named, used=[*found.used, *origin])

    def _write(
        self, found: Found, reading: Reading, draft: Path, members: Sequence[File]
    ) -> Converted:
        used = set(found.used)
        texts = {file: it for file, it in reading.encodings.items() if file in used}
        # Of a table of pixels, only the classes' names can depend on the encoding.
        if found.kind != pixel_tables.KIND or not "".join(found.classes).isascii():
            decoding.review_guesses(texts, reading)
        parts = splits.settle(found, reading)
        names = self._classes(found, parts)
        counts = {split: len(part.positions) for split, part in parts.items()}
        advance = self._stage("Writing", sum(counts.values()))
        written = {
            split: shuffling.write(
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
            notes=tuple(map(files.legible, [*reading.notes, *found.later_notes()])),
            skipped=tuple(files.legible(file.name) for file in members if file not in used),
            class_counts={
                split: tuple(np.bincount(part.numbers, minlength=len(names)).tolist())
                for split, part in parts.items()
                if part.key == "label"
            },
            encodings={files.legible(file.name): it for file, it in texts.items()},
        )

    def _classes(self, found: Found, parts: Mapping[str, Part]) -> tuple[str, ...]:
        labelled = [part for part in parts.values() if part.key == "label"]
        needed = max((int(part.numbers.max()) + 1 for part in labelled), default=0)
        limits.require(self.source, needed, limits.CLASSES, "classes")
        if self.classes and (len(self.classes) < needed or found.vocabulary):
            raise BadInput(
                f"The names of the classes do not fit {self.source}.",
                cause=f"It has {needed:,} classes, and {len(self.classes):,} were named.",
                remedy="Give one name for each label, starting with label 0.",
            )
        for label, (own, given) in enumerate(zip(found.classes, self.classes, strict=False)):
            # Names do not reorder the labels, so this would put one class under another's name.
            if given != own and given in found.classes:
                raise BadInput(
                    f"The names of the classes do not fit {self.source}.",
                    cause=f"Its label {label} is {own!r}, which would be called {given!r}.",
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


def _unpack(
    packed: Sequence[File], into: Path, origins: dict[Path, Path], budget: int
) -> list[File]:
    """Several archives become a folder each, since train.zip and test.zip name the splits."""
    for archive in packed:
        folder = into / split_names.stem(archive.name) if len(packed) > 1 else into
        origins[folder] = archive.path
        archives.unpack(archive, folder, budget)
    return files.walk(into)
