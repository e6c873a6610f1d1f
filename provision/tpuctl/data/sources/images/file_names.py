"""Matches image file names to table rows, and finds classes and masks in the names."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from tpuctl.data.sources import file_types, split_names
from tpuctl.data.sources.files import File

_SUFFIXES = (*file_types.IMAGES, *file_types.UNSUPPORTED_IMAGES)
_MASKS = re.compile(
    r"(?i)(.*[_ -])?(masks?|trimaps?|segmentation\w*|ground_?truth|gt|labels|annotations?|targets?)"
)
_CAMERA = re.compile(r"(?i)dsc[fn]?|pxl|p|mvimg|gopr|dji|screen ?shot|frame|scan|copy|id|untitled")


def has_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def stem(name: str) -> str:
    """Return what stays of a name when a spreadsheet drops zeros, or a script changes formats."""
    name = (name.rpartition(".")[0] if has_suffix(name) else name).casefold()
    number = re.fullmatch(r"'?0*([0-9]+)([.,]0+)?", name)
    return number[1] if number else name


class Index:
    def __init__(self, files: Sequence[File]) -> None:
        self.parts = [file.parts for file in files]

    @cached_property
    def by_stem(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for at, parts in enumerate(self.parts):
            found.setdefault(stem(parts[-1]), []).append(at)
        return found

    @cached_property
    def _by_folder(self) -> dict[tuple[str, str], list[int]]:
        """For sets that number the images of every class from 0."""
        found: dict[tuple[str, str], list[int]] = {}
        for at, parts in enumerate(self.parts):
            found.setdefault(("".join(parts[-2:-1]).casefold(), stem(parts[-1])), []).append(at)
        return found

    def named(self, cell: str, hints: Sequence[str] = ()) -> list[int]:
        """Return the images whose paths end most like it. Its start may be another machine's.

        Of several images with one name, `hints` picks the one whose folder it names.
        """
        *folders, name = cell.replace("\\", "/").split("/")
        found = self.by_stem.get(stem(name), [])
        if len(found) > 1 and not folders:
            pairs = {(hint.casefold(), stem(name)) for hint in hints if hint}
            hinted = [self._by_folder[pair] for pair in pairs if pair in self._by_folder]
            found = hinted[0] if len(hinted) == 1 else found
        if folders and found:
            in_folder = self._by_folder.get((folders[-1].casefold(), stem(name)))
            if not in_folder and (split := split_names.parse(folders[-1]).certain):
                # test/1.png is not train/1.png, even if that is the only 1.png here.
                return [at for at in found if self._splits(at) <= {split}]
            found = in_folder or found
        if len(found) < 2:
            return found
        wanted = [it.casefold() for it in reversed(folders)]
        scores = {}
        for at in found:
            *ours, own = (it.casefold() for it in self.parts[at])
            alike = [a == b for a, b in zip(wanted, reversed(ours), strict=False)]
            is_same = name.casefold() in (own, own.rpartition(".")[0])
            scores[at] = ([*alike, False].index(False), is_same)
        best = max(scores.values())
        return [at for at in found if scores[at] == best]

    def _splits(self, at: int) -> set[str]:
        return {split for it in self.parts[at][:-1] if (split := split_names.parse(it).certain)}


def masks(files: Sequence[File]) -> set[File]:
    """Return the images in a folder such as masks/ that are named after images elsewhere."""
    folders = {file.name.rpartition("/")[0] for file in files}
    folders = {it for it in folders if any(map(_MASKS.fullmatch, it.split("/")))}
    if not folders:
        return set()
    inside = {file for file in files if file.name.rpartition("/")[0] in folders}
    # A class may be called mask too, but then its siblings are classes, and not images/.
    shared = {name for it in folders for name in it.split("/")}
    others = set()
    for file in files:
        *above, name = file.name.split("/")
        own = [it for it in above if it not in shared] or above
        if file not in inside and re.search(r"(?i)image|img|input", "/".join(own)):
            others.add(stem(name))
    duplicates = sum(
        bool({name := stem(it.parts[-1]), re.sub(r"[_ -][a-z]+$", "", name)} & others)
        for it in inside
    )
    return inside if duplicates * 2 > len(inside) else set()


def prefix(name: str) -> str:
    """Return the words before a name's number: cat for cat.12.jpg, Test for Test_3.png."""
    match = re.fullmatch(r"(\D+?)[\s._(-]*\d+\)?\.\w+", name)
    return match[1].strip(" ._-") if match else ""


def classes_in(names: Sequence[str]) -> list[str] | None:
    """Return each name's class, if they all start with one, as in Dogs vs. Cats."""
    counts = Counter(prefixes := [prefix(name) for name in names])
    for it, count in counts.items():
        is_class = split_names.parse(it).rest and not _CAMERA.fullmatch(it)
        if not is_class or count < 2:
            return None
    return prefixes if len(counts) > 1 else None
