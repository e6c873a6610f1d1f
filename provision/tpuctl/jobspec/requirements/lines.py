"""Splits a requirements file into lines. pip has no public parser for it."""

import re
from collections.abc import Iterator


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank and its number, without comments, with continuations joined."""
    joined = ""
    for number, part in enumerate([*text.splitlines(), ""], 1):
        joined += re.sub(r"(^|\s)#.*", "", part)
        if joined.endswith("\\"):
            joined = joined[:-1]
            continue
        if line := joined.strip():
            yield number, line
        joined = ""
