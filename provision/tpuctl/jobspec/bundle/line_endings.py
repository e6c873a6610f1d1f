"""Converts a script that was saved on Windows, so that it runs on Linux."""

import codecs
import contextlib
import re

from tpuctl.config.text import decode_text

HEAD_BYTES = 16_384

# A shell takes a CR for part of a line's last word, and would save to "out\r".
_BOM_OR_CR = re.compile(rb"\A\xef\xbb\xbf|\A[^\n]*\r|\r\n")
_SHEBANG = re.compile(rb"(\xef\xbb\xbf)?#! ?/")
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def needs_conversion(name: str, head: bytes) -> bool:
    is_shell = name.lower().endswith((".sh", ".bash"))
    if head.startswith(_UTF_16):
        return is_shell or name.lower().endswith(".py")
    # An installer has an archive after its few lines.
    is_text = (is_shell or _SHEBANG.match(head)) and b"\0" not in head
    return bool(is_text and _BOM_OR_CR.search(head))


def for_linux(content: bytes) -> bytes:
    with contextlib.suppress(UnicodeError):
        return decode_text(content, "surrogateescape").encode(errors="surrogateescape")
    return content
