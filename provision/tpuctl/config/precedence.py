"""Picks each option's value: from a flag, else TPUCTL_*, else the job file, else tpuctl.toml."""

from collections.abc import Mapping
from typing import Any

from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.project_file import PROJECT_FILE
from tpuctl.config.settings import Settings


def option_values(
    settings: Settings, arguments: Mapping[str, Any], job_file: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The checked value of each option of `up` that is set, and is neither false nor empty."""
    variables = {name: settings.variable(o.variable) or None for name, o in UP_OPTIONS.items()}
    sources = [
        (label, {name: value for name, value in source.items() if value not in (None, [], ())})
        for label, source in (
            ("{0.flag}", arguments),
            ("{0.variable}", variables),
            ("{0.name} in the job file", job_file or {}),
            (f"{{0.name}} in {PROJECT_FILE}", settings.project_file),
        )
    ]
    values, decided = dict[str, Any](), set[str]()
    for label, source in sources:
        options = [UP_OPTIONS[name] for name in source if name in UP_OPTIONS]
        options = [option for option in options if (option.overrides or option.flag) not in decided]
        values |= {o.name: o.value_of(source[o.name], label.format(o)) for o in options}
        decided |= {option.overrides or option.flag for option in options}
    return {name: value for name, value in values.items() if value}


def stored_fields(values: Mapping[str, Any], part: str) -> dict[str, Any]:
    """The values that this part of the cluster record stores, by the name of the field."""
    places = {name: UP_OPTIONS[name].stored_as.partition(".") for name in values}
    return {field: values[name] for name, (where, _, field) in places.items() if where == part}
