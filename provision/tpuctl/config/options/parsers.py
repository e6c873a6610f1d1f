"""Checks of single option values, made before any call to Google."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from tpuctl.catalog.sizes import REGION, zone_named
from tpuctl.config.options.value_types import InvalidValue
from tpuctl.errors import BadInput
from tpuctl.protocol.machine_spec import MAX_SLICES, DataDisk

_DISK = re.compile(
    r"(?:.*?projects/(?P<project>[^/]+)/)?(?:zones/(?P<zone>[^/]+)/disks/)?(?P<name>[a-z][-a-z0-9]*)"
)
_READ_ONLY = {"read-only": True, "ro": True, "read-write": False, "rw": False}
_MAX_LABELS = 61
"""Google's 64, less our own."""
_MAX_METADATA_BYTES = 256 * 1024
_RESERVED_METADATA = {
    "startup-script": "Put the commands in a job's `setup`.",
    "startup-script-url": "Put the commands in a job's `setup`.",
    "enable-guest-attributes": "Leave it out: tpuctl turns it on.",
}


@dataclass(frozen=True)
class DiskOption:
    name: str
    zone: str | None
    project: str | None
    read_only: bool | None


def matching(pattern: str, takes: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise InvalidValue(f"It takes {takes}.")
        return text

    return parse


def api(text: str) -> str:
    if text.lower() not in ("", "tpu", "compute"):
        raise InvalidValue("It takes tpu or compute: the Cloud TPU API, or Compute Engine.")
    return text.lower()


def zones(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(zone_named, words)))


def region(words: tuple[str, ...]) -> str:
    if len(words) > 1:
        raise InvalidValue("It takes one region. To try several, list their zones with --zone.")
    if words and not re.fullmatch(REGION, words[0].lower()):
        raise InvalidValue("That is not a region. For a zone, use --zone.")
    return "".join(words).lower()


def data_disks(items: tuple[str, ...]) -> tuple[DiskOption, ...]:
    return tuple(map(_data_disk, items))


def _data_disk(text: str) -> DiskOption:
    items = [item.strip() for item in text.split(",")]
    fields = {key or "source": value for key, _, value in (i.rpartition("=") for i in items)}
    match, mode = _DISK.fullmatch(fields.get("source", "")), fields.get("mode", "").lower()
    known_keys = len(fields) == len(items) and fields.keys() <= {"source", "mode"}
    if not (match and known_keys and (not mode or mode in _READ_ONLY)):
        raise InvalidValue("It takes one disk's name or path, and its mode. Repeat it for more.")
    return DiskOption(match["name"], match["zone"], match["project"], _READ_ONLY.get(mode))


def show_data_disks(disks: Iterable[DataDisk]) -> str:
    return " ".join(f"{d.name},mode=read-{'only' if d.read_only else 'write'}" for d in disks)


def index_url(url: str) -> str:
    """Its errors do not repeat the URL, which may contain a password."""
    if url and not re.fullmatch(r"https?://[\w.@:%-]+(/[!-~]*)?", url):
        raise BadInput(
            "--pip-index-url is not the address of a package index.",
            cause="It takes an http or https URL.",
            remedy="Write it like https://REGION-python.pkg.dev/PROJECT/REPOSITORY/simple/.",
        )
    if "@" in urlsplit(url).netloc:
        raise BadInput(
            "--pip-index-url cannot contain a user name and password.",
            cause="It is stored in the machines' metadata, which anyone in the project can read.",
            remedy="Use an index that needs no password, or Artifact Registry, which the hosts "
            "log in to with their service account.",
        )
    return url


def labels(pairs: dict[str, str]) -> dict[str, str]:
    def is_valid(text: str) -> bool:
        return bool(re.fullmatch(r"[\w-]{0,63}", text)) and text == text.lower()

    if len(pairs) > _MAX_LABELS:
        raise InvalidValue(f"There is room for {_MAX_LABELS} labels.")
    for key, value in pairs.items():
        if key.startswith("tpuctl-"):
            raise InvalidValue("tpuctl recognizes its own machines by the labels tpuctl-*.")
        if not (key[:1].isalpha() and is_valid(key) and is_valid(value)):
            raise InvalidValue(
                f"{key}={value} is not a valid label. A key or value has up to 63 lower-case "
                "letters, digits, - and _, and a key starts with a letter."
            )
    return pairs


def network_tags(tags: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", tag) for tag in tags):
        raise InvalidValue("A network tag has up to 63 lower-case letters, digits and dashes.")
    return tuple(sorted(tags))


def metadata(pairs: dict[str, str]) -> dict[str, str]:
    """Its errors name only keys, since a value may be long or private."""
    for key in pairs:
        if key.startswith("tpuctl-") or key in _RESERVED_METADATA:
            raise BadInput(
                f"The metadata key {key} cannot be set.",
                cause="tpuctl uses it to start its agent.",
                remedy=_RESERVED_METADATA.get(key, "Pick another key."),
            )
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", key):
            raise BadInput(
                f"{key!r} cannot be a metadata key.",
                cause="A key has up to 128 letters, digits, - and _.",
                remedy="Write it like --metadata enable-oslogin=TRUE.",
            )
    if sum(len(f"{key}{value}".encode()) for key, value in pairs.items()) > _MAX_METADATA_BYTES:
        raise BadInput(
            "--metadata is too large.",
            cause="Google allows 512 KiB, and tpuctl needs half of that for its agent.",
            remedy="Upload large files with the job instead.",
        )
    return pairs


def show_metadata(pairs: dict[str, str]) -> str:
    return ",".join(f"{key}=..." for key in pairs)


def slice_count(count: int) -> int:
    if not 1 <= count <= MAX_SLICES:
        raise InvalidValue(f"A cluster has from 1 to {MAX_SLICES} slices.")
    return count
