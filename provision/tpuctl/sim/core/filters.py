"""The `filter` parameter of Compute's and Secret Manager's lists."""

import glob
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from tpuctl.sim.core.call import Json
from tpuctl.sim.core.errors import invalid_field

_COMPARISON = re.compile(
    r"""([\w.-]+)\s*([!<>]?=|[<>:]|\beq\b|\bne\b)\s*("[^"]*"|'[^']*'|[^\s()"']+)|(AND|OR)\b|([()])|(\S)"""
)

_Test = Callable[[Json], bool]


def parse_filter(text: str, *, secrets: bool = False) -> _Test:
    """Parse comparisons that are side by side or joined by AND and OR. OR binds more tightly.

    With `secrets`, terms are on the name or a label, and `=` has no wildcards. We assume that `:`
    matches any part of a value in either case: `labels.owner:al` also finds alice.
    """
    tokens = _COMPARISON.findall(text)[::-1]
    malformed = invalid_field("filter", text, "Invalid list filter expression.")
    if len({operator in ("eq", "ne") for _, operator, *_ in tokens if operator}) > 1:
        raise malformed

    def accept(word: str) -> bool:
        return bool(tokens and word in tokens[-1][3:5] and tokens.pop())

    def conjunction() -> _Test:
        tests = [disjunction()]
        while tokens and tokens[-1][4] != ")":
            accept("AND")
            tests.append(disjunction())
        return lambda item: all(test(item) for test in tests)

    def disjunction() -> _Test:
        tests = [term()]
        while accept("OR"):
            tests.append(term())
        return lambda item: any(test(item) for test in tests)

    def term() -> _Test:
        if accept("("):
            test = conjunction()
            if accept(")"):
                return test
        elif tokens and tokens[-1][0]:
            field, operator, value = tokens.pop()[:3]
            value = value.strip("\"'")
            if secrets and (operator.isalpha() or not re.fullmatch(r"name|labels\..+", field)):
                raise malformed
            if secrets and operator == ":" and value != "*":
                operator, value = "eq", f"(?i).*{re.escape(value)}.*"
            elif secrets and operator in ("=", "!="):
                value = glob.escape(value)
            return _comparison(field, operator, value)
        raise malformed

    if not tokens:
        return lambda _: True
    try:
        test = conjunction()
    except re.error as error:
        raise malformed from error
    if tokens:
        raise malformed
    return test


def _comparison(field: str, operator: str, wanted: str) -> _Test:
    pattern = re.compile(wanted) if operator in ("eq", "ne") else None

    def test(item: Json) -> bool:
        value: Any = item
        for name in field.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if operator[0] in "<>":
            return value is not None and _ordered(str(value), operator, wanted)
        text = str(value).lower() if isinstance(value, bool) else str(value)
        fits = pattern.fullmatch(text) if pattern else fnmatchcase(text, wanted)
        return (value is not None and bool(fits)) != (operator in ("!=", "ne"))

    return test


def _ordered(text: str, operator: str, wanted: str) -> bool:
    if text.isdecimal() and wanted.isdecimal():
        text, wanted = text.zfill(len(wanted)), wanted.zfill(len(text))
    return "=" in operator if text == wanted else (text < wanted) == ("<" in operator)
