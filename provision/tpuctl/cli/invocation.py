"""What one command line has to work with, and the options that many commands share."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import typer

from tpuctl.cli.commands import completion
from tpuctl.errors import BadInput
from tpuctl.protocol.clock import Clock

if TYPE_CHECKING:
    from tpuctl.api.client import Client
    from tpuctl.cli.output.ui import Ui
    from tpuctl.config.settings import Settings


@dataclass
class Invocation:
    """Its heavy parts are imported when first used, which `--help` never does."""

    given_settings: "Settings | None" = None
    clock: Clock = time
    sim: bool = False
    project: str | None = None
    impersonate: str | None = None
    as_json: bool = False
    announce_simulation: bool = True
    trailing: list[str] | None = None
    """The words after "--"."""
    rerun: Callable[[Sequence[str], "Invocation"], int] = field(init=False)

    @cached_property
    def settings(self) -> "Settings":
        from tpuctl.config.settings import Settings

        return self.given_settings or Settings()

    @cached_property
    def ui(self) -> "Ui":
        from tpuctl.cli.output.ui import Ui

        return Ui(as_json=self.as_json, sim_flag=self.sim)

    @cached_property
    def client(self) -> "Client":
        from tpuctl.api.client import Client

        if self.trailing:
            raise BadInput(
                f"Did not expect {self.trailing[0]!r} after --.",
                cause="Only `tpuctl run` takes words there.",
                remedy="Leave them out.",
            )
        sim = self.sim or self.settings.wants_simulator
        if sim or self.settings.simulated:
            self.ui.mark_simulated(announce=self.announce_simulation)
        return Client(
            project=self.project,
            impersonate_service_account=self.impersonate,
            sim=sim,
            settings=self.settings,
            on_event=self.ui.progress.show,
            clock=self.clock,
        )

    def close(self) -> None:
        if "ui" in self.__dict__:
            self.ui.progress.pause()


def _note(context: typer.Context, option: typer.CallbackParam, value: object) -> object:
    """Lets an option stand before the command's name or after it."""
    if value:
        setattr(context.obj, str(option.name), value)
    return value


def of(context: typer.Context) -> Invocation:
    invocation: Invocation = context.obj
    return invocation


# `execute` has noted it before the parser looks, so that the earliest hints keep it too.
Sim = Annotated[bool, typer.Option("--sim", help="Use the simulator instead of Google Cloud.")]
Project = Annotated[
    str | None,
    typer.Option("--project", metavar="ID", callback=_note, help="The Google Cloud project."),
]
Impersonate = Annotated[
    str | None,
    typer.Option(
        "--impersonate-service-account",
        metavar="EMAIL",
        callback=_note,
        help="Act as this account.",
    ),
]
Json = Annotated[
    bool, typer.Option("--json", callback=_note, help="Print the result as one JSON value.")
]
Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        "-n",
        metavar="NAME",
        help="The cluster. Default: your only one.",
        autocompletion=completion.clusters,
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")]
