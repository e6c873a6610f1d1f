"""Turns a job file's `resources`, in our spelling or SkyPilot's, into options of `up`."""

from collections.abc import Iterator
from typing import Any

from tpuctl.config.settings import SWITCH_WORDS, UP_OPTIONS, misfit
from tpuctl.jobspec.jobfile.document import Document, Place, dotted
from tpuctl.jobspec.jobfile.keys import SkyResources
from tpuctl.jobspec.skypilot import resources as skypilot


def options_of(document: Document, resources: SkyResources) -> dict[str, Any]:
    options: dict[str, Any] = {}
    origins: dict[str, Place] = {}
    for keys, option, value in (*_own(resources), *skypilot.options(document, resources)):
        place, kind = ("resources", *keys), UP_OPTIONS[option]
        if takes := misfit(kind, value):
            document.refuse(place, f"`{dotted(place)}` cannot be {value!r}.", f"It takes {takes}.")
            continue
        value = SWITCH_WORDS[str(value).strip().lower()] if kind == "switch" else value
        if options.setdefault(option, value) != value:
            cause = f"`{dotted(place)}` and `{dotted(origins[option])}` disagree."
            document.refuse(place, cause, "Keep one.")
        origins[option] = place
    return options


def _own(resources: SkyResources) -> Iterator[tuple[Place, str, Any]]:
    for option in UP_OPTIONS:
        if (value := getattr(resources, option)) not in (None, [], {}):
            yield (option,), option, value
