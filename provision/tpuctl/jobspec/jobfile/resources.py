"""Turns a job file's `resources`, in our spelling or SkyPilot's, into options of `up`."""

from collections.abc import Iterator
from typing import Any

from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.options.value_types import InvalidValue
from tpuctl.jobspec.jobfile.document import Document, Place, dotted
from tpuctl.jobspec.jobfile.keys import SkyResources
from tpuctl.jobspec.skypilot import resources as skypilot


def options_of(document: Document, resources: SkyResources) -> dict[str, Any]:
    options: dict[str, Any] = {}
    origins: dict[str, Place] = {}
    for keys, name, given in (*_own(resources), *skypilot.options(document, resources)):
        place, option = ("resources", *keys), UP_OPTIONS[name]
        try:
            value = option.read_from_file(given)
        except InvalidValue as error:
            document.refuse(place, f"`{dotted(place)}` cannot be {given!r}.", option.explain(error))
            continue
        if name in options and option.read_from_file(options[name]) != value:
            cause = f"`{dotted(place)}` and `{dotted(origins[name])}` disagree."
            document.refuse(place, cause, "Keep one.")
        options[name], origins[name] = value if isinstance(value, bool) else given, place
    return options


def _own(resources: SkyResources) -> Iterator[tuple[Place, str, Any]]:
    for option in UP_OPTIONS:
        if (value := getattr(resources, option)) not in (None, [], {}):
            yield (option,), option, value
