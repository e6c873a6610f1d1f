"""The options of `doctor`: those of `up` that bear on the project, read from the same settings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from tpuctl.cluster.catalogue import Size, region_of, size_named
from tpuctl.errors import BadInput
from tpuctl.protocol.cluster import Fittings, Way
from tpuctl.settings import Settings

_REGION = r"[a-z]+-[a-z]+\d+"


class DoctorArguments(TypedDict, total=False):
    """As the flags of `tpuctl doctor`. None means "take it from the settings"."""

    zone: str | Sequence[str] | None
    region: str | None
    size: str | None
    api: str | None
    network: str | None
    subnetwork: str | None
    internal_ips: bool | None
    pip_index_url: str | None
    service_account: str | None
    shielded_secure_boot: bool | None


@dataclass(frozen=True)
class DoctorOptions:
    region: str | None
    size: Size | None
    way: Way
    controller: bool
    network: str | None
    subnetwork: str | None
    service_account: str | None
    fittings: Fittings
    """Without the network, which has yet to be looked up."""

    @classmethod
    def resolve(cls, settings: Settings, arguments: DoctorArguments) -> "DoctorOptions":
        if unexpected := arguments.keys() - DoctorArguments.__annotations__.keys():
            raise TypeError(f"unexpected option {unexpected.pop()!r}")
        given = {key: value for key, value in arguments.items() if value not in (None, [], ())}

        def words(name: str) -> list[str]:
            return _words(given.get(name, settings.option(name)))

        def text(name: str) -> str | None:
            return " ".join(words(name)) or None

        def flag(name: str) -> bool:
            return (text(name) or "").lower() in ("1", "true", "yes")

        named = text("size")
        size = size_named(named) if named else None
        return cls(
            _region(settings, given, text("subnetwork")),
            size,
            _way(size, text("api")),
            not flag("tpu_only"),
            text("network"),
            text("subnetwork"),
            text("service_account"),
            Fittings(
                internal_ips=flag("internal_ips"),
                pip_index_url=text("pip_index_url") or "",
                secure_boot=flag("shielded_secure_boot"),
                tags=tuple(words("tags")),
            ),
        )


def _words(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [word for item in items for word in re.split(r"[,\s]+", str(item)) if word]


def _way(size: Size | None, api: str | None) -> Way:
    if api not in (None, "tpu", "compute"):
        raise BadInput(
            f"--api cannot be {api!r}.",
            cause="It names the API that makes the slice.",
            remedy="Use tpu or compute.",
        )
    if (api or (size.api if size else "tpu")) == "tpu":
        return "node"
    return "instance" if size and size.hosts == 1 else "group"


def _region(settings: Settings, given: Mapping[str, object], subnetwork: str | None) -> str | None:
    """That of the first place named, which is the one that `up` tries first."""
    in_path = re.search(f"regions/({_REGION})/", subnetwork or "")
    sources = (
        (given.get("zone"), given.get("region")),
        (settings.option("zone"), settings.option("region")),
        (settings.gcloud("compute", "zone"), None) if not in_path else (None, in_path[1]),
    )
    for zones, regions in sources:
        for zone in _words(zones):
            if not re.fullmatch(_REGION + r"-[a-z][a-z0-9]*", zone.lower()):
                raise _no_place(zone, "zone", "us-central1-a")
            return region_of(zone.lower())
        for region in _words(regions):
            if not re.fullmatch(_REGION, region.lower()):
                raise _no_place(region, "region", "us-central1")
            return region.lower()
    return None


def _no_place(given: str, what: str, example: str) -> BadInput:
    return BadInput(
        f"{given!r} is not a {what}.",
        cause=f"A {what} looks like {example}.",
        remedy="`tpuctl sizes` lists zones.",
    )
