"""Works out how a CSV of pixels was saved: its separator, title, header and label column."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from tpuctl.data import limits
from tpuctl.data.sources import decoding
from tpuctl.data.sources.files import File, unreadable
from tpuctl.data.sources.model import Reading

_FEWEST_PIXELS = 16
_LABEL_NAMES = ("label", "labels", "class", "target", "digit", "category", "y")
_ID_NAMES = ("", "id", "imageid", "image_id", "index", "unnamed: 0")
_REMEDY = "Give each image one row: a label, and the pixels of a square grey image."


@dataclass(frozen=True)
class Layout:
    encoding: str
    separator: str
    first_row: int
    width: int
    label: int | None
    pixels: tuple[int, ...]


def rows(file: File, encoding: str) -> Generator[tuple[int, str]]:
    """Yield the rows that have a value, numbered as an editor does, less empty cells at the end."""
    path = file.path
    with decoding.opened(file, encoding) as text:
        for number in itertools.count(1):
            if not (line := text.readline(limits.ROW_CHARACTERS + 1)):
                return
            limits.require(path, len(line), limits.ROW_CHARACTERS, "characters in a row")
            if line.strip(',;| \t\n"\x1a'):
                yield number, line.rstrip(",;| \t\n").lstrip(" \ufeff")


def cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    try:
        found = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        found = line.split(separator)
    found = [cell.strip() for cell in found]
    while found and not found[-1]:
        found.pop()
    return found


def number_in(cell: str) -> float | None:
    try:
        # No pixel or label is big enough for a comma to mark thousands.
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def has_pixels(text: str) -> bool:
    """Return whether the start of a file has the wide rows of numbers that images make."""
    lines = [line for line in text.splitlines() if line.strip()][:30]
    wide = 0
    for line in lines:
        found = cells(line, _separator(line))
        wide += len(found) >= _FEWEST_PIXELS and _mostly_numbers(found)
    return wide > 0 and wide * 4 >= len(lines)


def find(file: File, reading: Reading) -> Layout:
    encoding = decoding.encoding_of(file, reading.budget)
    row, separator, first = _first_wide_row(file, encoding, reading)
    names = [cell.lower() for cell in first]
    labels = [at for at, name in enumerate(names) if name in _LABEL_NAMES]
    counting = [str(at) for at in range(len(names))]
    numbered = names in (counting, ["", *counting[:-1]])
    header = bool(labels) or numbered or not _mostly_numbers(first)
    columns = [at for at, name in enumerate(names) if not (header and name in _ID_NAMES)]
    if header and (named := _named_pixels(names)) and (labels or len(named) == len(columns)):
        columns = labels[:1] + named
    if others := [repr(first[at]) for at in sorted(set(range(len(names))) - set(columns))]:
        reading.notes.append(f"Columns of {file.name} that were left out: {', '.join(others)}.")
    label = labels[0] if labels else None
    if label is None and _is_square(len(columns) - 1):
        ends = (columns[0], columns[-1])
        side = reading.label_column or _label_side(file, encoding, separator, row + header, ends)
        reading.notes.append(f"The labels of {file.name} were taken from its {side} column.")
        label = ends[side == "last"]
    pixels = tuple(at for at in columns if at != label)
    if not _is_square(len(pixels)):
        cause = f"Row {row} has {len(names):,} columns, which do not make a square image."
        raise unreadable(file.path, cause, _REMEDY)
    return Layout(encoding, separator, row + header, len(names), label, pixels)


def _named_pixels(names: list[str]) -> list[int]:
    """Return the columns named like pixel12 or 3x4, in the order of their numbers."""
    places = {
        at: [int(number) for number in match.groups("0")]
        for at, name in enumerate(names)
        if (match := re.fullmatch(r"(?:pixel|px|p)?[ _]?(\d{1,7})(?:x(\d{1,4}))?", name))
    }
    return sorted(places, key=places.__getitem__) if _is_square(len(places)) else []


def _first_wide_row(file: File, encoding: str, reading: Reading) -> tuple[int, str, list[str]]:
    with closing(rows(file, encoding)) as lines:
        for row, line in itertools.islice(lines, 30):
            separator = _separator(line)
            found = cells(line, separator)
            prose = separator == " " and not any(
                cell.lower().startswith("pixel0") for cell in found
            )
            numbers = _mostly_numbers(found)
            if sum(map(bool, found)) >= _FEWEST_PIXELS and (numbers or not prose):
                return row, separator, found
            if numbers and len(found) > 2:
                cause = f"Row {row} has only {len(found)} columns, too few for an image."
                raise unreadable(file.path, cause, _REMEDY)
            reading.notes.append(f"Row {row} of {file.name} was taken for a title.")
    raise unreadable(file.path, "None of its first rows is wide enough for an image.", _REMEDY)


def _separator(line: str) -> str:
    # Where semicolons or tabs separate, each cell may have a decimal comma too.
    best = max(";\t|,", key=lambda mark: line.count(mark) * (1 if mark == "," else 2))
    return best if line.count(best) * 4 >= line.count(" ") / 8 and line.count(best) > 3 else " "


def _mostly_numbers(found: list[str]) -> bool:
    return sum(number_in(cell) is not None for cell in found) * 2 > len(found)


def _is_square(count: int) -> bool:
    return count >= _FEWEST_PIXELS and math.isqrt(count) ** 2 == count


def _label_side(
    file: File, encoding: str, separator: str, first_row: int, ends: tuple[int, int]
) -> str:
    """Look at every row, since a file that is sorted by label starts with only one."""
    first, last = Counter[float | None](), Counter[float | None]()
    for row, line in rows(file, encoding):
        if row >= first_row:
            left = line.split(separator, ends[0] + 1)[: ends[0] + 1][-1]
            first[number_in(left.strip('" '))] += 1
            last[number_in(line.rpartition(separator)[2].strip('" '))] += 1
    for test in (_like_labels, lambda seen: len(seen) > 1):
        if test(first) != test(last):
            return "first" if test(first) else "last"
    raise unreadable(
        file.path,
        "No header names the label column, and both the first and the last could be it.",
        "Add --label-column first, or --label-column last.",
    )


def _like_labels(seen: Counter[float | None]) -> bool:
    """Labels are a few small numbers in fair shares. A corner pixel is blank, or anything."""
    highest = max((value for value in seen if value is not None), default=0)
    spread = len(seen) > 1 and max(seen.values()) < 0.8 * seen.total()
    return spread and highest < min(100, max(10, 2 * len(seen)))
