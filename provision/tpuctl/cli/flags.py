"""Turns rows of the option tables into flags, and declares the flags that many commands share."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tpuctl.cli import completion
from tpuctl.config.options.option import Option
from tpuctl.config.options.value_types import COUNT, SWITCH

Function = Callable[..., None]

Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        "-n",
        metavar="NAME",
        help="The cluster's name. Not needed if you have only one.",
        autocompletion=completion.clusters,
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")
]
To = Annotated[
    Path | None,
    typer.Option(
        "--to", metavar="FOLDER", help="Where to download the outputs. Default: tpuctl-runs/RUN."
    ),
]

_COMPLETERS: Mapping[str, Any] = {
    "size": completion.sizes,
    "zone": completion.zones,
    "region": completion.regions,
    "name": completion.clusters,
    "data": completion.data_sets,
}
_PROVISIONING_MODEL = inspect.Parameter(
    "provisioning_model",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[str | None, typer.Option(hidden=True)],
)
"""gcloud's way to choose a capacity type. The parser turns it into ours."""


def from_table(options: Iterable[Option]) -> Callable[[Function], Function]:
    """Give a command a flag for each option. The values arrive in its `**options`."""

    def decorate(command: Function) -> Function:
        context, *own, _ = inspect.signature(command).parameters.values()
        own = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own]
        parameters = [context, *map(_parameter, options), *own]
        if any(each.name == "spot" for each in parameters):
            parameters.append(_PROVISIONING_MODEL)
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without the flags that were left out, so that the settings decide those."""
    return {name: v for name, v in options.items() if v is not False and v not in (None, [])}


def _parameter(option: Option) -> inspect.Parameter:
    text = list[str] if option.type.repeatable else str
    kind = {SWITCH: bool, COUNT: int}.get(option.type, text)
    flag = typer.Option(
        *filter(None, (option.flag, option.short)),
        metavar=option.metavar,
        help=option.help,
        min=0 if kind is int else None,
        rich_help_panel=option.group,
        autocompletion=_COMPLETERS.get(option.name),
    )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind, flag],
    )
