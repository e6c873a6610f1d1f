"""Finds the label column of a table that lists images."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tpuctl.data.errors import rejected
from tpuctl.data.sources import classes
from tpuctl.data.sources.tables import columns
from tpuctl.data.sources.tables.reader import Row, Table, number_in
from tpuctl.units import first_few

LABEL_COLUMN_HINT = (
    "Add `data convert --label-column COLUMN`, or `--label-column none` to ignore the table."
)
# ImageNet gives a class and four edges for each object.
_BOXES = re.compile(r"(\S+)( \d+){4}( \S+( \d+){4})*")
_FLAGS = {"1": True, "true": True, "0": False, "false": False, "": False}


@dataclass(frozen=True)
class Labels:
    values: Sequence[str]
    """One for each row; empty where it has none."""
    column: str
    certain: bool
    """Whether its name or the user says so. Otherwise it is only the one column that could be."""
    names: Mapping[int, str] = field(default_factory=dict)
    """The name of each class number, if the table has a column of each."""
    left_out: Sequence[str] = ()


def find(
    table: Table, names: Sequence[str], free: Sequence[int], rows: Sequence[Row], known: set[str]
) -> Labels | None:
    """Return None if there is no column but the images' names. `known` are the class folders."""
    path, wanted = table.file.where, table.context.label_column
    values = {at: [_label(row[at]) for _, row in rows] for at in free}
    distinct = {at: set(values[at]) - {""} for at in free}
    free = [at for at in free if distinct[at]]
    named = [at for at in free if names and columns.is_label(names[at])]

    def taken(at: int, *, certain: bool, numbers: int | None = None) -> Labels:
        classes.require_single(path, names[at] if names else "", distinct[at])
        if lone_word := classes.lone_word(Counter(filter(None, values[at]))):
            raise classes.lone_word_error(path, rows[values[at].index(lone_word)][0], lone_word)
        pairs = set(zip(values[numbers], values[at], strict=True)) if numbers is not None else ()
        spelled = {int(classes.key(number)): name for number, name in pairs if number}
        others = [it for it in free if it not in (at, numbers)]
        left_out = [columns.describe(names, it) for it in others]
        return Labels(
            values[at], f"column {columns.describe(names, at)}", certain, spelled, left_out
        )

    if wanted:
        at = columns.chosen(names, free, wanted)
        return None if at is None else taken(at, certain=True)
    if names:
        free = [at for at in free if not (columns.is_id(names[at]) and _is_unique(values[at]))]
        free = [at for at in free if names[at] and not columns.is_comment(names[at])] or free
    candidates = [at for at in free if not (names and columns.is_geometry(names[at]))]
    for at in named or candidates:
        is_folder = len(known) > 1 and {classes.key(it) for it in distinct[at]} <= known
        # Counts and edges may happen to be among numbered classes, but they come after the label.
        is_first = [at] == (candidates if names else candidates[:1])
        if is_folder and (named or is_first or not _are_numbers(distinct[at])):
            return taken(at, certain=True)
    if len(named) == 2 and _are_one_to_one(*(values[at] for at in named)):
        numbers, words = sorted(named, key=lambda at: not _are_numbers(distinct[at]))
        if _are_numbers(distinct[numbers]) and not _are_numbers(distinct[words]):
            return taken(words, certain=True, numbers=numbers)
    flags = [at for at in candidates if {_flag(it) for it in distinct[at]} <= _FLAGS.keys()]
    if len(named) == 1 and (named[0] not in flags or flags != candidates or len(flags) < 3):
        return taken(named[0], certain=True)
    if names and len(flags) > 1 and (flags == candidates or _one_each(flags, rows)):
        return _one_hot(table, names, flags, rows)
    repeating = named or [at for at in candidates if _could_be_classes(values[at], distinct[at])]
    if len(repeating) == 1:
        return taken(repeating[0], certain=False)
    if not candidates:
        return None
    listed = first_few((columns.describe(names, at) for at in repeating or candidates), 10)
    if repeating:
        raise rejected(path, f"Any of its columns {listed} could be the label.", LABEL_COLUMN_HINT)
    cause = f"The table has no column of classes: {listed} are captions or measurements."
    raise rejected(path, cause, LABEL_COLUMN_HINT)


def _label(cell: str) -> str:
    if cell in columns.MISSING:
        return ""
    if " " in cell and _BOXES.fullmatch(cell) and not cell.split()[0].isdecimal():
        return "|".join(dict.fromkeys(cell.split()[::5]))
    return cell


def _flag(value: str) -> str:
    return classes.key(value).lower()


def _are_numbers(values: set[str]) -> bool:
    return all(classes.key(it).isdecimal() for it in values)


def _are_one_to_one(one: Sequence[str], other: Sequence[str]) -> bool:
    return len(set(one)) == len(set(other)) == len(set(zip(one, other, strict=True)))


def _is_unique(values: Sequence[str]) -> bool:
    return len(set(values)) * 2 > len(values)


def _could_be_classes(values: Sequence[str], distinct: set[str]) -> bool:
    if any(it.startswith("{") or not (number_in(it) or 0.0).is_integer() for it in distinct):
        return False
    if not _is_unique(values):
        return True
    # A small sample of many classes repeats only a few.
    is_sample = len(values) < 5 or (
        len(distinct) * 5 <= len(values) * 4 and not _are_numbers(distinct)
    )
    return is_sample and all(len(it.split()) < 5 for it in distinct)


def _one_each(flags: Sequence[int], rows: Sequence[Row]) -> bool:
    return all(sum(_FLAGS[_flag(_label(row[at]))] for at in flags) == 1 for _, row in rows)


def _one_hot(table: Table, names: Sequence[str], flags: list[int], rows: Sequence[Row]) -> Labels:
    values = []
    for number, row in rows:
        marked = [names[at] for at in flags if _FLAGS[_flag(_label(row[at]))]]
        if len(marked) > 1:
            raise classes.several_labels(
                table.file.where, f"Row {number:,} marks {first_few(marked)}."
            )
        values.append(marked[0] if marked else "")
    return Labels(values, f"columns {first_few(repr(names[at]) for at in flags)}", True)
