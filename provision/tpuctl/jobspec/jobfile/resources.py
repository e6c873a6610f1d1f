"""Turns a job file's `resources`, in our spelling or SkyPilot's, into options of `up`."""

from collections.abc import Iterator
from typing import Any

from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.options.value_types import InvalidValue
from tpuctl.jobspec.jobfile.document import Document, KeyPath, dotted
from tpuctl.jobspec.jobfile.keys import SkyResources
from tpuctl.jobspec.skypilot import resources as skypilot


def options_of(document: Document, resources: SkyResources) -> dict[str, Any]:
    options: dict[str, Any] = {}
    origins: dict[str, KeyPath] = {}
    for keys, name, given in (*_own(resources), *skypilot.options(document, resources)):
        key_path, option = ("resources", *keys), UP_OPTIONS[name]
        try:
            value = option.read_from_file(given)
        except InvalidValue as error:
            document.add_error(
                key_path, f"`{dotted(key_path)}` cannot be {given!r}.", option.explain(error)
            )
            continue
        if name in options and option.read_from_file(options[name]) != value:
            cause = f"`{dotted(key_path)}` and `{dotted(origins[name])}` disagree."
            document.add_error(key_path, cause, "Keep one.")
        options[name], origins[name] = value if isinstance(value, bool) else given, key_path
    return options


def _own(resources: SkyResources) -> Iterator[tuple[KeyPath, str, Any]]:
    for option in UP_OPTIONS:
        if (value := getattr(resources, option)) not in (None, [], {}):
            yield (option,), option, value
