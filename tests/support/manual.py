"""Reads the manual's Markdown pages: their code blocks, inline code, links and headings.

A comment on the line before a code block, which readers do not see, tells the tests about it:

    <!-- file: train.py -->     the reader saves this block under that name
    <!-- not run: REASON -->    the commands cannot run on the simulator, and are only parsed
"""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    file: str | None = None
    not_run: str | None = None

    @property
    def commands(self):
        """The command lines of a shell block, with continuation lines joined."""
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else ()
        return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.relative_to(ROOT).as_posix()

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text())

    def _inline(self, *types):
        children = (child for token in self._tokens for child in token.children or ())
        return [child for child in children if child.type in types]

    @property
    def blocks(self):
        blocks, marker = [], {}
        for token in self._tokens:
            if token.type == "fence":
                blocks.append(Block(token.info, token.content, **marker))
            else:
                assert not marker, f"{self}: no code block follows the comment {marker}"
            found = re.fullmatch(r"<!-- (file|not run): (.+) -->\n", token.content)
            marker = {found[1].replace(" ", "_"): found[2]} if found else {}
        return blocks

    @property
    def inline_code(self):
        return [token.content for token in self._inline("code_inline")]

    @property
    def links(self):
        tokens = self._inline("link_open", "image")
        in_html = re.findall(r'<(?:img src|a href)="([^"]+)"', self.path.read_text())
        return [token.attrGet("href") or token.attrGet("src") for token in tokens] + in_html

    @property
    def anchors(self):
        """The headings, spelled as GitHub spells them in links."""
        after = zip(self._tokens, self._tokens[1:], strict=False)
        titles = (text.content for start, text in after if start.type == "heading_open")
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def pages(*patterns):
    found = [Page(path) for pattern in patterns for path in sorted(ROOT.glob(pattern))]
    assert found, patterns
    return found


def split(line):
    """The words of a command line. Operators such as | and > are words of their own."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(lexer)
