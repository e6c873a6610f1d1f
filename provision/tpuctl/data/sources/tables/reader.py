"""Reads any table: delimited text as spreadsheets and scripts save it, JSON and JSON Lines."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tpuctl.data import limits
from tpuctl.data.errors import unreadable
from tpuctl.data.sources import decoding
from tpuctl.data.sources.files import File
from tpuctl.data.sources.model import ReadContext

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
HEAD_ROWS = 50

# Commas come last, since with any other separator each cell may have a decimal comma.
_SEPARATORS = "\t;|,"
_HEAD_CHARACTERS = 1 << 17
_LINES_IN_A_CELL = 100
_BLANK = ',;| \t\n"\x1a\xa0'
# Excel's hint at the separator, and the fence around a table that was pasted from a chat.
_NO_ROW = re.compile(r'"?sep=."?$|```\w*$')
_IMAGE_NAME = re.compile(r"(?i)\s*([^\t]{1,300}?\.(?:jpe?g|png|gif|bmp|webp|tiff?))(?:\s|$)")

Row = tuple[int, list[str]]
"""Its number, as an editor shows it, and its cells."""


@dataclass(frozen=True)
class Table:
    file: File
    context: ReadContext
    separator: str
    """A space stands for any run of blanks. Empty for JSON, whose first row is its keys."""
    head: Sequence[Row]
    """The first rows, titles and header among them."""

    def lines(self) -> Generator[tuple[int, str]]:
        """Yield the rows that have a value, unparsed, for a caller with a faster parser."""
        with closing(_lines(self.file, self.context)) as lines:
            for number, line in lines:
                for _ in range(_LINES_IN_A_CELL) if '"' in line else ():
                    if not _ends_in_a_cell(line, self.separator):
                        break
                    line += "\n" + next(lines, (0, '"'))[1]
                yield number, line

    def rows(self) -> Generator[Row]:
        if not self.separator:
            yield from _json_rows(self.file, self.context)
            return
        with closing(self.lines()) as lines:
            for number, line in lines:
                yield number, cells(line, self.separator)

    def header(self, is_data: Callable[[list[str]], bool]) -> tuple[list[str], int]:
        """Return the columns' names, if any, and the number of the row where the data starts."""
        above = list(itertools.takewhile(lambda row: not is_data(row[1]), self.head))
        if not above:
            return [], 0
        # Titles are narrower than the header, and a row of units or types comes after it.
        names = max(above, key=lambda row: sum(map(bool, row[1])))[1]
        widths = [sum(map(bool, row)) for _, row in self.head[len(above) :]] or [0]
        return (names if len(names) * 2 > min(widths) else []), above[-1][0] + 1


def open_table(file: File, context: ReadContext) -> Table:
    if file.base.endswith(JSON_SUFFIXES):
        with closing(_json_rows(file, context)) as rows:
            return Table(file, context, "", list(itertools.islice(rows, HEAD_ROWS)))
    sample, size = list[str](), 0
    with closing(_lines(file, context)) as lines:
        for _, line in itertools.islice(lines, HEAD_ROWS):
            sample.append(line)
            if (size := size + len(line)) > _HEAD_CHARACTERS and len(sample) > 5:
                break
    separator = _separator(sample)
    with closing(Table(file, context, separator, ()).rows()) as rows:
        return Table(file, context, separator, list(itertools.islice(rows, len(sample))))


def cells(line: str, separator: str) -> list[str]:
    """Return a row's cells without the blanks around them, and without empty ones at its end."""
    if '"' in line:
        try:
            found = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            # A cell of pixels can be longer than the csv module allows.
            found = [cell.strip('" ') for cell in line.split(separator)]
    elif separator != " ":
        found = line.split(separator)
    elif name := _IMAGE_NAME.match(line):
        # In a list of images, a name may have spaces.
        found = [name[1], *line[name.end() :].split()]
    else:
        return line.split()
    found = [cell.strip() for cell in found]
    while found and not found[-1]:
        found.pop()
    return found


def number_in(cell: str) -> float | None:
    if not cell[-1:].isdigit() or "_" in cell:
        return None
    try:
        # No pixel or label is big enough for a comma to mark thousands.
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").lstrip("'"))
    except ValueError:
        return None


def _lines(file: File, context: ReadContext) -> Generator[tuple[int, str]]:
    path, size = file.where, 0
    with decoding.open_text(file, context) as text:
        for number in itertools.count(1):
            if not (line := text.readline(limits.MAX_ROW_CHARACTERS + 1)):
                return
            size += len(line)
            if size > context.byte_limit or len(line) > limits.MAX_ROW_CHARACTERS:
                limits.require(path, len(line), limits.MAX_ROW_CHARACTERS, "characters in a row")
                limits.require(path, size, context.byte_limit, "bytes unpacked")
            if line.strip(_BLANK) and not _NO_ROW.match(line):
                yield number, line.rstrip("\n\x1a")


def _ends_in_a_cell(line: str, separator: str) -> bool:
    if line.count('"') % 2 == 0:
        return False
    # A quote that opens no cell, as in 5" disk, is a plain character.
    last = line.replace('""', "").rpartition('"')[0]
    return not last.strip() or last.rstrip(" " if separator != " " else "").endswith(separator)


def _separator(lines: Sequence[str]) -> str:
    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in bare if separator in line)
        return max(counts.values(), default=0)

    bare = [re.sub(r'"[^"]*"', "x", line) for line in lines]
    best = max(_SEPARATORS, key=agreement)
    return best if sum(best in line for line in bare) * 2 >= len(bare) else " "


def _json_rows(file: File, context: ReadContext) -> Generator[Row]:
    """Yield nothing for a document that is no table, such as COCO's."""
    start = decoding.head(file, context).strip()
    says_lines = start.startswith("{") and not file.base.endswith(".json")
    if says_lines or not start or re.match(r"(\{.*\}|\[.*\])\s*\n\s*[\[{]", start):
        with closing(_lines(file, context)) as lines:
            yield from _tabulated((at, _parsed(file, at, line)) for at, line in lines)
        return
    with decoding.open_text(file, context) as text:
        content = text.read(limits.MAX_FILE_BYTES + 1)
    limits.require(file.where, len(content), limits.MAX_FILE_BYTES, "bytes of memory")
    yield from _tabulated(enumerate(_records(_parsed(file, 1, content)), 1))


def _parsed(file: File, line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        cause = f"Line {line:,} is not JSON: {getattr(error, 'msg', 'it is nested too deeply')}."
        raise unreadable(file.where, cause, "Fix that line.") from error


def _records(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    values = list(document.values())
    if len(values) == 1 and isinstance(values[0], list | dict):
        return _records(values[0])
    if all(isinstance(it, list) and it and isinstance(it[0], str) for it in values):
        # Classes or splits with their images, or else images with their labels.
        if any(_IMAGE_NAME.match(key) for key in document) or next(iter(document), "") == "0":
            return list(document.items())
        return [(member, key) for key, members in document.items() for member in members]
    if all(isinstance(it, dict) for it in values):
        return [{"": key, **fields} for key, fields in document.items()]
    return [] if any(isinstance(it, list | dict) for it in values) else list(document.items())


def _tabulated(records: Iterator[tuple[int, Any]]) -> Iterator[Row]:
    first = list(itertools.islice(records, 1000))
    keys = list({key: None for _, it in first if isinstance(it, dict) for key in it})
    if keys:
        yield 0, keys
    for number, record in itertools.chain(first, records):
        if isinstance(record, dict):
            yield number, [_cell(record.get(key)) for key in keys]
        else:
            yield number, list(map(_cell, record if isinstance(record, list | tuple) else [record]))


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return "|".join(map(str, value))
    return "" if value is None else str(value).strip()
