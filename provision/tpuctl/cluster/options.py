"""The options of `up`, completed from the settings and checked before any call to Google."""

import dataclasses
import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from tpuctl.cluster.catalogue import Size, region_of, size_named
from tpuctl.cluster.limit_options import LimitChange
from tpuctl.cluster.session import login_name
from tpuctl.errors import BadInput
from tpuctl.protocol.cluster import PARTS, Capacity, Part
from tpuctl.settings import PROJECT_FILE, Settings
from tpuctl.units import parse_duration

MAX_NAME = 24
_REGION = r"[a-z]+-[a-z]+\d+"
_WORDS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}

# A flag for one of these overrides the settings for all of them.
_RIVALS = (("zone", "region"), ("spot", "preemptible"), ("tpu_only", "vm_only"))


class UpArguments(TypedDict, total=False):
    """As the flags of `tpuctl up`. None means "take it from the settings"."""

    name: str | None
    size: str | None
    zone: str | Sequence[str] | None
    region: str | None
    exact_zone: bool | None
    spot: bool | None
    preemptible: bool | None
    tpu_only: bool | None
    vm_only: bool | None
    bucket: str | None
    allow_egress: bool | None
    boot_timeout: str | float | None
    idle: str | float | None
    ttl: str | float | None
    budget: str | float | None
    notify: str | None


@dataclass(frozen=True)
class UpOptions:
    name: str
    parts: tuple[Part, ...]
    size: Size | None
    zones: tuple[str, ...]
    region: str | None
    exact_zone: bool
    capacity: Capacity
    bucket: str | None
    allow_egress: bool
    boot_timeout: float
    limits: LimitChange
    notify: str | None

    @classmethod
    def resolve(cls, settings: Settings, arguments: UpArguments) -> "UpOptions":
        given = _Given(settings, {k: v for k, v in arguments.items() if v not in (None, [], ())})
        zones = _zones(given.get("zone") or ())
        size = given.text("size")
        tpu_only, vm_only = given.flag("tpu_only"), given.flag("vm_only")
        if tpu_only and vm_only:
            raise BadInput(
                "--tpu-only and --vm-only do not go together.",
                cause="Each leaves out what the other asks for.",
                remedy="Leave out both to get both.",
            )
        # They cost the same, and spot has no 24-hour limit.
        spot, preemptible = given.flag("spot"), given.flag("preemptible")
        return cls(
            name=cluster_name(given.text("name")) or default_name(),
            parts=("tpu",) if tpu_only else ("vm",) if vm_only else PARTS,
            size=size_named(size) if size else None,
            zones=zones,
            region=_region(given.text("region"), zones),
            exact_zone=given.flag("exact_zone"),
            capacity="spot" if spot else "preemptible" if preemptible else "on-demand",
            bucket=given.text("bucket"),
            allow_egress=given.flag("allow_egress"),
            boot_timeout=parse_duration(given.length("boot_timeout") or "10m", "--boot-timeout"),
            limits=LimitChange.parse(
                given.length("idle"), given.length("ttl"), given.get("budget")
            ),
            notify=_notify(given.text("notify")),
        )

    def placed_in(self, region: str) -> "UpOptions":
        return dataclasses.replace(self, region=region)


@dataclass(frozen=True)
class _Given:
    settings: Settings
    arguments: dict[str, Any]

    def __post_init__(self) -> None:
        known = [*UpArguments.__annotations__, "project"]
        if unknown := self.arguments.keys() - UpArguments.__annotations__.keys():
            raise TypeError(f"unexpected option {unknown.pop()!r}")
        for key in self.settings.project_file.keys() - known:
            close = difflib.get_close_matches(key, known, n=1)
            raise BadInput(
                f"{PROJECT_FILE} has an unknown option, {key!r}.",
                cause=f"Its keys are the options of `tpuctl up`: {', '.join(known)}.",
                remedy=f"Did you mean {close[0]!r}?" if close else "Remove it.",
            )

    def get(self, name: str) -> Any:
        rivals = next((group for group in _RIVALS if name in group), (name,))
        if any(rival in self.arguments for rival in rivals):
            return self.arguments.get(name)
        return self.settings.option(name)

    def text(self, name: str) -> str | None:
        value = self.get(name)
        return None if value is None else str(value)

    def length(self, name: str) -> Any:
        """A bare number is seconds in Python, but in a file it might be meant as minutes."""
        value = self.get(name)
        return value if name in self.arguments or value is None or value is False else str(value)

    def flag(self, name: str) -> bool:
        value = self.get(name)
        if value is not None and str(value).lower() not in _WORDS:
            raise BadInput(
                f"The option {name} cannot be {value!r}.",
                cause="It is a switch.",
                remedy=f"Set it to true or false, in TPUCTL_{name.upper()} or {PROJECT_FILE}.",
            )
        return _WORDS.get(str(value).lower(), False)


def cluster_name(text: str | None) -> str | None:
    if text is not None and not (
        re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", text) and len(text) <= MAX_NAME
    ):
        raise BadInput(
            f"{text!r} cannot be a cluster's name.",
            cause=f"A name has up to {MAX_NAME} lower-case letters, digits and dashes, "
            "and starts with a letter.",
            remedy=f"Try --name {_as_name(text)}.",
        )
    return text


def default_name() -> str:
    return _as_name(login_name())


def _as_name(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).lstrip("-0123456789")
    return name[:MAX_NAME].rstrip("-") or "tpu"


def _notify(url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"https?://[!-~]+", url):
        raise BadInput(
            f"--notify cannot be {url!r}.",
            cause="It takes the http or https URL to post JSON to.",
            remedy="Give a webhook's whole address, such as https://hooks.slack.com/services/...",
        )
    return url


def _zones(given: object) -> tuple[str, ...]:
    items = given if isinstance(given, list | tuple) else [given]
    zones = [zone for item in items for zone in re.split(r"[,\s]+", str(item).lower()) if zone]
    for zone in zones:
        if not re.fullmatch(_REGION + r"-[a-z][a-z0-9]*", zone):
            is_region = re.fullmatch(_REGION, zone)
            raise BadInput(
                f"{zone!r} is not a zone.",
                cause="It is a region." if is_region else "A zone looks like us-central1-a.",
                remedy=f"Use --region {zone}." if is_region else "`tpuctl sizes` lists zones.",
            )
    return tuple(dict.fromkeys(zones))


def _region(given: str | None, zones: Sequence[str]) -> str | None:
    if given and not re.fullmatch(_REGION, given.lower()):
        raise BadInput(
            f"{given!r} is not a region.",
            cause="A region looks like us-central1.",
            remedy="For one zone, use --zone.",
        )
    regions = sorted({*map(region_of, zones), *([given.lower()] if given else [])})
    if len(regions) > 1:
        raise BadInput(
            f"A cluster cannot span {' and '.join(regions)}.",
            cause="Its bucket, slice and controller share one region.",
            remedy="Name zones of one region.",
        )
    return regions[0] if regions else None
