"""Research grants: where a TPU is free. Google would bill for one anywhere else without a word."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from typing import get_args

from tpuctl.catalog.sizes import Size, generation_named, size_named, zone_named
from tpuctl.config.project_file import PROJECT_FILE
from tpuctl.errors import BadInput
from tpuctl.protocol.machine_spec import Capacity, MachineSpec

_KEYS = ("zones", "generations", "kinds")
_EXAMPLE = 'grant = [{ zones = ["us-east1-d"], generations = ["v6e"], kinds = ["spot"] }]'


@dataclass(frozen=True)
class Grant:
    zones: tuple[str, ...]
    generations: tuple[str, ...]
    kinds: tuple[str, ...]
    api: str = "tpu"
    """The two APIs have quotas apart, and a grant is one of the Cloud TPU API's."""
    project: str | None = None
    until: date | None = None

    @property
    def ends_at(self) -> float:
        if self.until is None or self.until == date.max:
            return math.inf
        return datetime.combine(self.until + timedelta(days=1), time(), UTC).timestamp()

    def applies(self, project: str, now: float) -> bool:
        return self.project in (None, project) and now < self.ends_at

    def __str__(self) -> str:
        what = f"{' or '.join(self.kinds)} {' or '.join(self.generations)}"
        terms = (
            f"{what} in {' or '.join(self.zones)}",
            "from Compute Engine" if self.api == "compute" else "from the TPU API",
            self.project and f"for project {self.project}",
            self.until and f"until {self.until}",
        )
        return " ".join(term for term in terms if isinstance(term, str))


def parse(value: object, project: object) -> tuple[Grant, ...]:
    """A table, or a list of them, since a grant letter often gives each zone its own hardware."""
    tables = value if isinstance(value, list) else [] if value is None else [value]
    # A grant is for one project. One that names none is for the project that its file names.
    usual = str(project) if project else None
    return tuple(replace(g, project=g.project or usual) for g in map(_grant, tables))


def free_zones(grants: Sequence[Grant], size: Size, kind: Capacity, api: str) -> tuple[str, ...]:
    zones = (
        zone
        for grant in grants
        if size.generation in grant.generations and _kind(kind) in grant.kinds and api == grant.api
        for zone in grant.zones
    )
    return tuple(dict.fromkeys(zones))


def ends_at(grants: Sequence[Grant], spec: MachineSpec) -> float | None:
    """When the first of the slice's zones stops being covered; None if none is."""
    size, ends = size_named(spec.machine), dict[str, float]()
    for grant in sorted(grants, key=lambda grant: grant.ends_at):
        ends |= dict.fromkeys(free_zones([grant], size, spec.capacity, spec.api), grant.ends_at)
    return min((ends[zone] for zone in spec.zones if zone in ends), default=None)


def outside(
    grants: Sequence[Grant], size: Size, kind: Capacity, api: str, where: Sequence[str]
) -> BadInput:
    place = f" in {' or '.join(where)}" if where else ""
    place += " from Compute Engine" * (api == "compute")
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
    api, project = str(fields.pop("api", "tpu")), fields.pop("project", None)
    try:
        until = date.fromisoformat(str(fields.pop("until"))[:10]) if "until" in fields else None
    except ValueError as error:
        raise _wrong("Its `until` is not a date such as 2027-03-31.") from error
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
    try:
        places, owner = tuple(map(zone_named, zones)), str(project) if project else None
    except BadInput as error:
        raise _wrong(error.summary) from error
    return Grant(places, named, tuple(dict.fromkeys(kinds)), api, owner, until)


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
