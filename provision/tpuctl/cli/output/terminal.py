"""Keeps a job's binary output from garbling the terminal, but passes colors and progress bars."""

import codecs
import re

# Color, moving by lines and columns, erasing a line, and hiding the cursor.
_HARMLESS = r"\x1b\[(?:[\d;:]{0,40}[mABCDGK]|\?25[hl])"
_CONTROL = re.compile(rf"({_HARMLESS})|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_UNFINISHED = re.compile(r"\x1b(?:\[[\d;:?]{0,40})?\Z")
RESET = b"\x1b[0m\x1b[?25h"


class TerminalFilter:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        self.styled = False
        """Whether the terminal may have been left in a color, or without its cursor."""

    def __call__(self, data: bytes) -> bytes:
        text = self._held + self._decoder.decode(data)
        unfinished = _UNFINISHED.search(text, max(0, len(text) - 50))
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        shown = _CONTROL.sub(lambda match: match[1] or "\N{REPLACEMENT CHARACTER}", text[:cut])
        self.styled |= "\x1b" in shown
        return shown.encode()
