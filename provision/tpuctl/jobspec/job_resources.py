"""Turns a job file's `resources`, in our spelling or SkyPilot's, into options of `up`."""

import re
from collections.abc import Iterator
from typing import Any

from tpuctl.config.settings import SWITCH_WORDS, UP_OPTIONS, misfit
from tpuctl.jobspec.document import Document, Place, dotted
from tpuctl.jobspec.job_keys import SkyResources


def options_of(document: Document, resources: SkyResources) -> dict[str, Any]:
    options: dict[str, Any] = {}
    origins: dict[str, Place] = {}
    for keys, option, value in (*_own(resources), *_from_skypilot(document, resources)):
        place, kind = ("resources", *keys), UP_OPTIONS[option]
        if takes := misfit(kind, value):
            cause = f"`{dotted(place)}` cannot be {value!r}."
            raise document.wrong(place, cause, f"It takes {takes}.")
        value = SWITCH_WORDS[str(value).strip().lower()] if kind == "switch" else value
        if options.setdefault(option, value) != value:
            cause = f"`{dotted(place)}` and `{dotted(origins[option])}` disagree."
            raise document.wrong(place, cause, "Keep one.")
        origins[option] = place
    return options


def _own(resources: SkyResources) -> Iterator[tuple[Place, str, Any]]:
    for option in UP_OPTIONS:
        if (value := getattr(resources, option)) not in (None, [], {}):
            yield (option,), option, value


def _from_skypilot(document: Document, given: SkyResources) -> Iterator[tuple[Place, str, Any]]:
    arguments = given.accelerator_args
    if given.accelerators:
        yield ("accelerators",), "size", _size(document, given.accelerators)
    if "use_spot" in given.model_fields_set:
        yield ("use_spot",), "spot", given.use_spot
    if arguments.runtime_version:
        yield ("accelerator_args", "runtime_version"), "runtime_version", arguments.runtime_version
    if "gcp_queued_resource" in arguments.model_fields_set:
        yield ("accelerator_args", "gcp_queued_resource"), "queue", arguments.gcp_queued_resource
    if not arguments.tpu_vm:
        place = ("resources", "accelerator_args", "tpu_vm")
        raise document.wrong(place, "Google has ended TPU Nodes.", "Remove `tpu_vm`.")
    cloud, *where = given.infra.strip().lower().split("/")
    if cloud not in ("", "gcp", "*") or len(where) > 2:
        cause = f"`resources.infra` cannot be {given.infra!r}."
        remedy = "Write gcp, gcp/REGION or gcp/REGION/ZONE."
        raise document.wrong(("resources", "infra"), cause, remedy)
    for option, value in zip(("region", "zone"), where, strict=False):
        if value not in ("", "*"):
            yield ("infra",), option, value


def _size(document: Document, given: object) -> str:
    if isinstance(given, list) and len(given) == 1:
        (given,) = given
    if isinstance(given, dict) and len(given) == 1:
        given = ":".join(map(str, *given.items()))
    if match := re.fullmatch(r"(?:tpu-)?((?:v\d|tpu\d)\w*-\d+)(?::\s*1?)?", str(given).lower()):
        return match[1]
    raise document.wrong(
        ("resources", "accelerators"),
        f"`resources.accelerators` cannot be {given!r}.",
        "It takes one TPU slice, such as tpu-v2-32. `tpuctl sizes` lists them.",
    )
