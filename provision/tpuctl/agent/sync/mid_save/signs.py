"""A sign that a save is in progress, and the file name patterns that the detectors share."""

import math
import re
from typing import Any, NamedTuple

NUMBER = re.compile(r"[0-9]+")
TEMPORARY = re.compile(r"(?i)(?<![a-z])(te?mp|partial|incomplete|lock)(?![a-z])")
MAX_WATCHED = 1000

# These number the parts of one save, and not the saves.
_SERIAL = re.compile(r"((?:shard|rank|part|process|host|worker)[_-]?\d+|\d+-of-\d+)|[0-9]+")
_CHECKPOINT = re.compile(r"(?i)ckpt|checkpoint|step|epoch|iter|model|^#$")


class Sign(NamedTuple):
    key: tuple[object, ...]
    """The same each time that the job passes through this state, whatever the numbers."""
    why: str
    began: float = -math.inf
    """When the save began."""


def name_pattern(name: str) -> str:
    return _SERIAL.sub(lambda match: match[1] or "#", name)


def is_checkpoint_pattern(pattern: str) -> bool:
    return "#" in pattern and bool(_CHECKPOINT.search(pattern)) and not TEMPORARY.search(pattern)


def keep_newest(recent: dict[str, Any], size: int = MAX_WATCHED) -> None:
    while len(recent) > size:
        del recent[next(iter(recent))]
