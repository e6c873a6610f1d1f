"""The steps of one conversion: unpack, read, settle the splits, write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tpuctl.data import limits, shuffling
from tpuctl.data.manifest import Feature, Manifest
from tpuctl.data.outcome import Converted, Progress
from tpuctl.data.sources import archives, detect, files, splits
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Found, Part, Reading
from tpuctl.errors import BadInput

# Enough for an .npz in a .zip, and an end to archives that hold themselves.
_MAX_NESTED = 2


@dataclass(frozen=True)
class Conversion:
    source: Path
    name: str
    classes: tuple[str, ...]
    label_column: Literal["first", "last"] | None
    workers: int
    on_progress: Callable[[Progress], None]

    def run(self, members: Sequence[File], draft: Path, *, scratch: Path) -> Converted:
        budget = limits.expansion(sum(file.path.stat().st_size for file in members))
        advance = self._stage("Reading", None)
        reading = Reading(self.source, scratch, budget, advance, self.label_column)
        origins: dict[Path, Path] = {}
        skipped: list[str] = []
        try:
            kinds = detect.sort(members)
            while len(origins) < _MAX_NESTED and (archive := detect.packed(kinds)):
                skipped += [file.name for file in members if file != archive]
                folder = scratch / f"unpacked-{len(origins)}"
                origins[folder] = archive.path
                archives.unpack(archive, folder, budget)
                members = files.walk(folder)
                kinds = detect.sort(members)
            found = detect.read(kinds, reading)
            used = set(found.used)
            skipped += [file.name for file in members if file not in used]
            return self._write(found, reading, draft, skipped)
        except BadInput as error:
            if not origins:
                raise
            # The scratch folder is about to go, and the user knows the file by its archive.
            problem = error.problem
            for folder, origin in reversed(origins.items()):
                problem = problem.replace(str(folder), str(origin))
            raise BadInput(problem, cause=error.cause, remedy=error.remedy) from error

    def _write(self, found: Found, reading: Reading, draft: Path, skipped: list[str]) -> Converted:
        parts = splits.settle(found, reading)
        classes = self._classes(found, parts)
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
        Manifest(self.name, features, classes, written, found.vocabulary).write(draft)
        notes, unused = (tuple(map(files.legible, texts)) for texts in (reading.notes, skipped))
        return Converted(
            draft, self.name, found.kind, features, classes, counts, size, notes, unused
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
