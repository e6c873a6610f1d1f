"""Splits shell source into commands. `shlex` cannot: it loses line ends, quotes and pipes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<gap>[ \t]+|\\\n|\#.*|[12]?>[ \t]*/dev/null|2>&1)|(?P<end>&&|\|\||[;\n])"""
    r"""|(?P<word>(?:[^\s;&|<>()`'"\\]|\\.|'[^']*'|"[^"`\\]*")++)|[\s\S]"""
)


@dataclass(frozen=True)
class ShellCommand:
    words: list[str]
    """As typed, with their quotes. They end at the first pipe, redirection or bracket."""
    plain: bool
    """It has none of those."""
    may_fail: bool
    """It is followed by `||`."""


def commands(script: str) -> Iterator[ShellCommand]:
    words: list[str] = []
    plain = True
    for token in _TOKEN.finditer(script + "\n"):
        if token["end"]:
            if words or not plain:
                yield ShellCommand(words, plain, token["end"] == "||")
            words, plain = [], True
        elif not token.lastgroup:
            plain = False
        elif token["word"] and plain:
            words.append(token["word"])
