"""Reading the short text files that users write, and hints for their usual mistakes."""

import difflib
import re
from collections.abc import Collection

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
RETYPE_SPACES = "The file has no-break spaces, as text copied from a web page does. Retype them."
REMOVE_CODE_FENCE = "Remove the ``` lines that were copied with it."


def decode_text(data: bytes, errors: str = "strict") -> str:
    """A short file as editors save it: UTF-8, -16 or -32, marked or not, with any line ends.

    No code page is guessed: a line or two is too little to go by, and may hold a password.
    """
    # Late, for the commands that reach no server.
    from requests.utils import guess_json_utf

    text = data.decode(guess_json_utf(data) or "utf-8", errors)  # type: ignore[no-untyped-call]
    return re.sub(r"\r(?:\r*\n)?", "\n", text)


def nearest(word: str, known: Collection[str]) -> str | None:
    """The known word that this one is probably a typo of."""
    return next(iter(difflib.get_close_matches(word.lower(), known, n=1)), None)
