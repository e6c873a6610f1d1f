"""Translates SkyPilot's keys under `resources` into options of `up`."""

import re
from collections.abc import Iterator
from typing import Any

from tpuctl.config.options.value_types import SWITCH_WORDS
from tpuctl.jobspec.jobfile.document import NULLS, Document, KeyPath
from tpuctl.jobspec.jobfile.keys import SkyResources

Option = tuple[KeyPath, str, Any]
"""The keys below `resources` that gave it, its name, and its value."""

_BOOT_DISK_GB = 100
_MINUTES = {"": 1, "m": 1, "h": 60, "d": 24 * 60, "w": 7 * 24 * 60}


def options(document: Document, given: SkyResources) -> Iterator[Option]:
    arguments = given.accelerator_args
    if given.accelerators:
        yield from _size(document, given.accelerators)
    if "use_spot" in given.model_fields_set:
        yield ("use_spot",), "spot", given.use_spot
    if arguments.runtime_version:
        yield ("accelerator_args", "runtime_version"), "runtime_version", arguments.runtime_version
    if "gcp_queued_resource" in arguments.model_fields_set:
        yield ("accelerator_args", "gcp_queued_resource"), "queue", arguments.gcp_queued_resource
    if not arguments.tpu_vm:
        key_path = ("resources", "accelerator_args", "tpu_vm")
        document.add_error(key_path, "Google no longer offers TPU Nodes.", "Remove `tpu_vm`.")
    if (where := _infra(given.infra)) is None:
        cause = f"`resources.infra` cannot be {given.infra!r}."
        document.add_error(
            ("resources", "infra"), cause, "Write gcp, gcp/REGION or gcp/REGION/ZONE."
        )
    yield from ((("infra",), option, value) for option, value in (where or {}).items())
    for key, candidates in (("any_of", given.any_of), ("ordered", given.ordered)):
        if candidates:
            yield from _zones(document, key, candidates)
    if given.autostop:
        yield from _idle(document, given.autostop)


def max_restarts(document: Document, given: SkyResources) -> int:
    """Its strategies only choose where to look after a preemption, which `up` decides."""
    recovery = given.job_recovery if isinstance(given.job_recovery, dict) else {}
    _allow_only(document, "job_recovery", recovery, "strategy", "max_restarts_on_errors")
    count = str(recovery.get("max_restarts_on_errors", ""))
    if re.fullmatch(r"[0-9]{1,6}", count):
        return int(count)
    if count not in NULLS:
        key_path = ("resources", "job_recovery", "max_restarts_on_errors")
        document.add_error(
            key_path, f"`{key_path[-1]}` cannot be {count!r}.", "Give a whole number."
        )
    return 0


def warnings(document: Document, given: SkyResources) -> Iterator[str]:
    size = re.fullmatch(r"([0-9]{1,9}) ?(gb?|tb?)?", given.disk_size.strip().lower())
    if size and int(size[1]) * (1024 if "t" in (size[2] or "") else 1) > _BOOT_DISK_GB:
        yield (
            f"{document.where(('resources', 'disk_size'))}: a TPU's boot disk has "
            f"{_BOOT_DISK_GB} GB, whatever `disk_size` says. For more, use `data_disk`."
        )
    if given.ports:
        yield (
            f"{document.where(('resources', 'ports'))}: no port is opened to the internet. "
            "Reach one with `tpuctl forward`."
        )


def _size(document: Document, given: object) -> Iterator[Option]:
    if isinstance(given, list) and len(given) == 1:
        (given,) = given
    if isinstance(given, dict) and len(given) == 1:
        given = ":".join(map(str, *given.items()))
    word = str(given).strip().lower()
    if match := re.fullmatch(r"(?:tpu-)?((?:v\d|tpu\d)\w*-\d+)(?::\s*1?)*", word):
        yield ("accelerators",), "size", match[1]
    else:
        document.add_error(
            ("resources", "accelerators"),
            f"`resources.accelerators` cannot be {given!r}.",
            "Give one TPU slice, such as tpu-v2-32. `tpuctl sizes` lists them.",
        )


def _infra(text: str) -> dict[str, str] | None:
    cloud, *where = text.strip().lower().split("/")
    if cloud not in ("", "gcp", "*") or len(where) > 2:
        return None
    parts = zip(("region", "zone"), where, strict=False)
    return {option: value for option, value in parts if value not in ("", "*")}


def _zones(document: Document, key: str, candidates: list[dict[str, Any]]) -> Iterator[Option]:
    def zone(candidate: dict[str, Any]) -> object:
        where = _infra(str(candidate.get("infra") or candidate.get("cloud", "")))
        if where is None or candidate.keys() - {"infra", "cloud", "region", "zone"}:
            return None
        return candidate.get("zone") or where.get("zone")

    if all(zones := list(map(zone, candidates))):
        yield (key,), "zone", zones
    else:
        cause = f"`resources.{key}` can only choose among Google's zones."
        remedy = "Give each entry just a `zone`, and the size once, beside the list."
        document.add_error(("resources", key), cause, remedy)


def _idle(document: Document, given: object) -> Iterator[Option]:
    if isinstance(given, dict):
        _allow_only(document, "autostop", given, "idle_minutes", "down", "wait_for")
        given = given.get("idle_minutes", "true")
    word = str(given).strip().lower()
    if length := re.fullmatch(r"([0-9]{1,6})([mhdw]?)", word):
        # To SkyPilot, zero means as soon as the job has ended, which `launch` does anyway.
        yield ("autostop",), "idle", f"{max(int(length[1]) * _MINUTES[length[2]], 5)}m"
    elif SWITCH_WORDS.get(word):
        yield ("autostop",), "idle", "5m"
    elif word not in SWITCH_WORDS:
        cause = f"`resources.autostop` cannot be {given!r}."
        document.add_error(("resources", "autostop"), cause, "Give a duration, such as 30m.")


def _allow_only(document: Document, section: str, given: dict[str, Any], *keys: str) -> None:
    for key in (key for key in given if key not in keys):
        cause = f"tpuctl does not support `resources.{section}.{key}`."
        document.add_error(
            ("resources", section, key), cause, f"The valid keys are {', '.join(keys)}."
        )
