"""Recognizes label, id and split columns by their names and values."""

import re
from collections.abc import Collection, Sequence

from tpuctl.data.errors import rejected
from tpuctl.data.sources import split_names
from tpuctl.data.sources.tables.reader import Table
from tpuctl.units import first_few

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N")

_LABEL = re.compile(
    r"(true|gt|image)?(labels?|class(es)?|targets?|category|categories|digit|y|groundtruth|tags?"
    r"|predictionstring|klasse|classe|clase|etiqueta|标签|类别)(id|idx|index|name|names|number|num)?"
)
_ID = re.compile(r"|unnamed\d*|index|idx|row|no|(image|img|file|sample|row)?(id|name|path|file)")
_SPLIT = re.compile(r"(data|dataset)?(split|set|subset|partition|usage|phase)|traintest(split)?")
_GEOMETRY = re.compile(r"(roi|bbox|box)?([xy](min|max|\d)|width|height|[xwh]|bbox|channels)")
_TRUE, _FALSE = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no")


def plain(name: str) -> str:
    """Return a column's name without its case, blanks and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(plain(name)))


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(plain(name)))


def is_comment(name: str) -> bool:
    return bool(re.fullmatch("(remark|comment|note)s?", plain(name)))


def is_geometry(name: str) -> bool:
    return bool(_GEOMETRY.fullmatch(plain(name)))


def chosen(names: Sequence[str], among: Sequence[int], wanted: str) -> int | None:
    """Return the column that the user means by a name, a number from 1, first or last."""
    for at in among:
        if at < len(names) and plain(names[at]) == plain(wanted):
            return at
    if wanted in ("first", "last") and among:
        return among[0 if wanted == "first" else -1]
    return int(wanted) - 1 if wanted.isdecimal() and int(wanted) - 1 in among else None


def describe(names: Sequence[str], at: int) -> str:
    return repr(names[at]) if at < len(names) and names[at] else str(at + 1)


def splits_in(table: Table, name: str, values: Collection[str]) -> dict[str, str] | None:
    """Return the split that each of a column's values means, or None if it is no such column."""
    values = {value for value in values if value not in MISSING}
    if is_label(name) or not values or len(values) > 20:
        return None
    spelled = {it: split for it in values if (split := split_names.parse(it).certain)}
    if len(spelled) == len(values):
        return spelled
    flag = split_names.parse(re.sub(r"(?i)^(is|in)[ _-]?", "", name)).certain
    if flag and all(it.lower() in _TRUE + _FALSE for it in values):
        other = "test" if flag == "train" else "train"
        return {it: flag if it.lower() in _TRUE else other for it in values}
    is_named = _SPLIT.fullmatch(plain(name))
    if is_named and (spelled or re.search("split|partition", plain(name))):
        odd = first_few(map(repr, sorted(values - spelled.keys())))
        cause = f"The column {name!r} gives the splits, but has unknown values: {odd}."
        raise rejected(table.file.where, cause, "Use train, val or test in that column.")
    return None
