"""Reads a table that lists images, and gives the label and split of each."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from tpuctl.data.errors import rejected
from tpuctl.data.sources import classes, split_names
from tpuctl.data.sources.files import File
from tpuctl.data.sources.images import file_names, label_columns
from tpuctl.data.sources.images.file_names import Index
from tpuctl.data.sources.images.folders import FolderInfo
from tpuctl.data.sources.images.label_columns import Labels
from tpuctl.data.sources.tables import columns
from tpuctl.data.sources.tables.reader import Table, number_in
from tpuctl.errors import BadInput
from tpuctl.units import first_few

_CELLS_SEARCHED = 400_000
_FEW_ROWS = 5
_KEY_NAMES = (
    r"(image|img|file|photo|picture)(id|name|path|file|no|number)?",
    r"(sample)?(id|name)",
)


@dataclass
class Listing:
    file: File
    images: list[int] = field(default_factory=list)
    splits: list[str | None] = field(default_factory=list)
    labels: Labels | None = None
    missing: list[str] = field(default_factory=list)
    """The names in it that no image has."""
    problem: BadInput | None = None
    """Why it gives no labels. That matters only if nothing else gives them."""


def read(
    table: Table, index: Index, places: Sequence[FolderInfo], known: set[str]
) -> Listing | None:
    """Return None if it lists no images. `known` has the keys of the class folders."""
    if (key := _key_column(table, index)) is None:
        return None
    with closing(table.rows()) as every:
        rows = [(number, row) for number, row in every if len(row) > key]
    suffixed = 2 * sum(file_names.has_suffix(row[key]) for _, row in rows[:100]) > len(rows[:100])

    def is_data(row: list[str]) -> bool:
        cell = row[key] if len(row) > key else ""
        if suffixed or not cell:
            return file_names.has_suffix(cell)
        is_like_a_name = re.fullmatch(r"\S*\d\S*", cell) and not columns.is_id(cell)
        return bool(index.named(cell) or (is_like_a_name and len(row) >= len(rows[-1][1])))

    names, first_row = table.header(is_data)
    rows = [(at, row) for at, row in rows if at >= first_row and row[key] and row != names]
    width = max((len(row) for _, row in rows), default=0)
    for _, row in rows:
        row += [""] * (width - len(row))
    if classes.name_files([table.file]) and _is_class_list([row for _, row in rows], key):
        return None
    names = [*names, *[""] * (width - len(names))] if names else []
    split_at, meanings = _split_column(table, names, [row for _, row in rows], key)
    listing, own, kept = Listing(table.file), split_names.of_file(table.file), []
    home = table.file.parts[:-1]
    for number, row in rows:
        split = meanings.get(row[split_at]) or own
        found = index.named(row[key], [*row[:key], *row[key + 1 :], *home[-1:]])
        if len(found) > 1:
            found = _narrowed(found, index, places, home, split, row)
        if len(found) > 1:
            paths = first_few("/".join(index.parts[at]) for at in found)
            cause = f"Row {number:,} names {row[key]!r}, which could be any of {paths}."
            remedy = "Use paths in that column, not just file names."
            listing.problem = listing.problem or rejected(table.file.where, cause, remedy)
            listing.images += found
            listing.splits += [None] * len(found)
        elif found and not _is_elsewhere(places[found[0]].split, split, row[key]):
            listing.images.append(found[0])
            listing.splits.append(split)
            kept.append((number, row))
        else:
            listing.missing.append(row[key])
    if not listing.problem:
        free = [at for at in range(width) if at != key and not (meanings and at == split_at)]
        try:
            listing.labels = label_columns.find(table, names, free, kept, known)
            if listing.labels:
                _require_one_each(listing, listing.labels, [(at, row[key]) for at, row in kept])
        except BadInput as problem:
            listing.labels, listing.problem = None, problem
    return listing if listing.images else None


def _key_column(table: Table, index: Index) -> int | None:
    """Return the column that names the most images."""
    width = max((len(row) for _, row in table.head), default=0)
    with closing(table.rows()) as every:
        rows = [row for _, row in itertools.islice(every, _CELLS_SEARCHED // max(1, width))]
    scores = {}
    for at in range(width):
        cells = {row[at] for row in rows if len(row) > at}
        hits = [it for it in cells if _stem(it) in index.by_stem]
        in_words = any(number_in(it) is None for it in hits)
        header = {columns.plain(row[at]) for row in rows[:5] if len(row) > at}
        # image_id is likelier than id, and id than a row's number.
        is_named = [any(re.fullmatch(name, it) for it in header) for name in _KEY_NAMES]
        # Labels and counts are numbers too, and repeat.
        is_key = in_words or (len(cells) * 2 > len(rows) and not any(map(columns.is_label, header)))
        if hits and is_key:
            scores[at] = (in_words, is_named, len(hits), "" not in header)
    best = [at for at in scores if scores[at] == max(scores.values())]
    if len(best) > 1 and not scores[best[0]][0] and len(rows) > _FEW_ROWS:
        one, other = best[:2]
        if any(_stem(row[one]) != _stem(row[other]) for row in rows[_FEW_ROWS:] if row[other:]):
            cause = f"Both column {one + 1} and column {other + 1} could name the images."
            raise rejected(table.file.where, cause, "Rename the right column to image_id.")
    return best[0] if best else None


def _is_class_list(rows: Sequence[Sequence[str]], key: int) -> bool:
    """The rows "0,cat" and "1,dog" of classes.csv are not about 0.png and 1.png."""
    is_unique = all(len(set(column)) == len(rows) for column in zip(*rows, strict=True))
    return is_unique and all(row[key].isdecimal() for row in rows)


def _stem(cell: str) -> str:
    return file_names.stem(cell.replace("\\", "/").rpartition("/")[2])


def _split_column(
    table: Table, names: Sequence[str], rows: Sequence[Sequence[str]], key: int
) -> tuple[int, dict[str, str]]:
    for at in range(len(rows[0]) if rows else 0):
        values = {row[at] for row in rows}
        if at != key and (found := columns.splits_in(table, names[at] if names else "", values)):
            return at, found
    return key, {}


def _narrowed(
    found: list[int],
    index: Index,
    places: Sequence[FolderInfo],
    home: list[str],
    split: str | None,
    row: Sequence[str],
) -> list[int]:
    """Choose among images of one name by the table's folder, its split, and the row's cells."""
    tests: tuple[Callable[[int], bool], ...] = (
        lambda at: index.parts[at][: len(home)] == home,
        lambda at: places[at].split == split,
        lambda at: any(folder in row for folder in index.parts[at][:-1]),
        lambda at: places[at].split in ("train", None) and not places[at].outside,
    )
    for fits in tests:
        found = [at for at in found if fits(at)] or found
    return found


def _is_elsewhere(folder: str | None, row: str | None, name: str) -> bool:
    """Each split may count from 1, so row 7 of train.csv is not about test/7.png."""
    return row == "train" and folder in ("test", "val") and _stem(name).isdecimal()


def _require_one_each(listing: Listing, labels: Labels, rows: Sequence[tuple[int, str]]) -> None:
    twice = {image for image, count in Counter(listing.images).items() if count > 1}
    seen: dict[int, tuple[int, str]] = {}
    for image, label, (number, name) in zip(listing.images, labels.values, rows, strict=True):
        if label and image in twice:
            first, other = seen.setdefault(image, (number, label))
            if classes.key(other) != classes.key(label):
                evidence = (
                    f"Rows {first:,} and {number:,} give {name} both {other!r} and {label!r}."
                )
                raise classes.several_labels(listing.file.where, evidence)
