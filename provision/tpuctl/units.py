"""Durations, sizes and money, to and from words."""

import re
from collections.abc import Iterable
from datetime import datetime

from tpuctl.errors import BadInput
from tpuctl.protocol.formatting import SECONDS, dollars, duration

__all__ = ["clock_time", "count", "dollars", "duration", "first_few", "parse_duration", "size"]

_TERM = r"(\d+(?:\.\d+)?|\.\d+)\s*([dhms])(?:ays?|ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)?\s*"


def parse_duration(value: str | float, option: str) -> float:
    """Text needs a unit, since "30" could be seconds or minutes. A number is in seconds."""
    if isinstance(value, str):
        text = value.strip().lower()
        terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text) else []
        seconds = sum(float(number) * SECONDS[unit] for number, unit in terms)
    else:
        # tpuctl.toml can hold anything here, and Python takes true for the number 1.
        seconds = float(value) if type(value) in (int, float) else 0
    if not 0 < seconds <= 3650 * SECONDS["d"]:
        raise BadInput(
            f"{option} cannot be {value!r}.",
            cause="It takes a length of time above zero and up to ten years, with a unit.",
            remedy="Write it like 90s, 30m, 2h, 1h30m or 3d.",
        )
    return seconds


def clock_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment).astimezone():%a %H:%M %Z}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if round(count, 1) < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: Iterable[str], limit: int = 5, separator: str = ", ") -> str:
    """Join names for a message, as in "a, b and 3 more"."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return separator.join(listed[:limit]) + more
