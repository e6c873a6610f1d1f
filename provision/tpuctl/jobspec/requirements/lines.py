"""Parses the lines of a requirements file and pip's options. pip has no public parser."""

import re
from collections.abc import Iterator

PATH_OPTIONS = ("requirement", "constraint", "editable", "find-links")
_SHORT = {option[0]: option for option in (*PATH_OPTIONS, "index-url")}
_UV_ALIASES = {
    "requirements": "requirement",
    "constraints": "constraint",
    "default-index": "index-url",
}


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


def pip_option(word: str) -> tuple[str, str]:
    """Its long name and any value that is joined to it. Flags such as -qU have no name."""
    if short := re.fullmatch(r"-[qvUI]*(?:([rcefi])=?(.*))?", word):
        return _SHORT.get(short[1] or "", ""), short[2] or ""
    name, _, value = word.removeprefix("--").partition("=")
    return _UV_ALIASES.get(name, name), value
