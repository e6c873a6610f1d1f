"""Chooses the names of the classes: from --classes, a file such as classes.txt, or the source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tpuctl.data import limits
from tpuctl.data.sources import classes
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import Dataset, ReadContext, Split
from tpuctl.errors import BadInput


def from_file(
    found: Dataset, members: Sequence[File], context: ReadContext, *, given: bool
) -> Dataset:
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
    if given:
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


def final(
    found: Dataset, parts: Mapping[str, Split], given: Sequence[str], source: Path
) -> tuple[str, ...]:
    labeled = [part for part in parts.values() if part.key == "label"]
    needed = max((int(part.numbers.max()) + 1 for part in labeled), default=0)
    limits.require(source, needed, limits.MAX_CLASSES, "classes")
    if given and (len(given) < needed or found.vocabulary):
        raise BadInput(
            f"--classes does not match {source}.",
            cause=f"The source has {needed:,} classes, but {len(given):,} were named.",
            remedy="Give one name for each label, starting with label 0.",
        )
    for label, (own, new) in enumerate(zip(found.classes, given, strict=False)):
        # Names do not reorder the labels, so this would put one class under another's name.
        if new != own and new in found.classes:
            raise BadInput(
                f"--classes does not match {source}.",
                cause=f"Label {label} is the class {own!r}, and would be renamed {new!r}.",
                remedy="Leave out --classes, or give the names in the source's order.",
            )
    return tuple(given) or found.classes or tuple(map(str, range(needed)))
