"""Research grants: where a TPU is free. Google would bill for one anywhere else without a word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from tpuctl.cluster.catalogue import Size, generation_named, zone_named
from tpuctl.errors import BadInput
from tpuctl.protocol.cluster import Capacity
from tpuctl.settings import PROJECT_FILE

_KEYS = ("zones", "generations", "kinds")
_EXAMPLE = 'grant = [{ zones = ["us-east1-d"], generations = ["v6e"], kinds = ["spot"] }]'


@dataclass(frozen=True)
class Grant:
    zones: tuple[str, ...]
    generations: tuple[str, ...]
    kinds: tuple[str, ...]
    api: str = "tpu"
    """The two APIs have quotas apart, and a grant is one of the Cloud TPU API's."""

    def __str__(self) -> str:
        what = f"{' or '.join(self.kinds)} {' or '.join(self.generations)}"
        return f"{what} in {' or '.join(self.zones)}" + (" (Compute)" * (self.api == "compute"))


def parse(value: object) -> tuple[Grant, ...]:
    """A table, or a list of them, since a grant letter often gives each zone its own hardware."""
    tables = value if isinstance(value, list) else [] if value is None else [value]
    return tuple(map(_grant, tables))


def free_zones(grants: Sequence[Grant], size: Size, kind: Capacity, api: str) -> tuple[str, ...]:
    zones = (
        zone
        for grant in grants
        if size.generation in grant.generations and _kind(kind) in grant.kinds and api == grant.api
        for zone in grant.zones
    )
    return tuple(dict.fromkeys(zones))


def outside(grants: Sequence[Grant], size: Size, kind: Capacity, where: Sequence[str]) -> BadInput:
    place = f" in {' or '.join(where)}" if where else ""
    return BadInput(
        f"Your grant does not cover this TPU: {kind} {size.name}{place}.",
        cause=f"It covers {'; '.join(map(str, grants))}.",
        remedy="Stay within it, or add --paid to accept the full price.",
    )


def _kind(word: str) -> str:
    # The two share their price and their quota, and grant letters use either word.
    return "spot" if word == "preemptible" else word


def _grant(table: object) -> Grant:
    if not isinstance(table, Mapping):
        raise _wrong("It is not a table.")
    # A letter names one zone more often than several.
    fields = {str(key).lower().removesuffix("s"): value for key, value in table.items()}
    api = str(fields.pop("api", "tpu"))
    if unknown := fields.keys() - {key[:-1] for key in _KEYS}:
        raise _wrong(
            f"It has the key {min(unknown)!r}. Other options go above its heading, not below."
        )
    zones, generations, kinds = (_words(fields.get(key[:-1]), key) for key in _KEYS)
    kinds = [_kind(kind.replace("_", "-").replace(" ", "-")) for kind in kinds]
    for word in generations:
        if not generation_named(word):
            raise _wrong(f"{word!r} is not a generation, such as v4 or v6e.")
    for word in kinds:
        if word not in get_args(Capacity):
            raise _wrong(f"{word!r} is not one of the kinds {', '.join(get_args(Capacity))}.")
    if api not in ("tpu", "compute"):
        raise _wrong(f"Its api is {api!r}, not tpu or compute.")
    named = tuple(generation_named(word) or word for word in generations)
    return Grant(tuple(map(zone_named, zones)), named, tuple(dict.fromkeys(kinds)), api)


def _words(value: object, key: str) -> list[str]:
    items = value if isinstance(value, list) else [value or ""]
    words = [word.strip().lower() for item in items for word in str(item).split(",")]
    if not any(words):
        raise _wrong(f"It lists no {key}.")
    return list(filter(None, words))


def _wrong(cause: str) -> BadInput:
    return BadInput(
        f"The grant in {PROJECT_FILE} is wrong.", cause=cause, remedy=f"Write it like {_EXAMPLE}"
    )
