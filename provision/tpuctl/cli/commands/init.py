"""init: a small job to start from. It needs no account."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tpuctl.cli.invocation import of


def _starters() -> list[str]:
    from tpuctl.jobspec.starters import STARTERS

    return list(STARTERS)


def init(
    context: typer.Context,
    framework: Annotated[
        str,
        typer.Argument(
            metavar="FRAMEWORK", help="jax, torch, tensorflow or keras.", autocompletion=_starters
        ),
    ],
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER", help="Where to write it. Default: here. No file is overwritten."
        ),
    ] = Path(),
) -> None:
    """Write a starter job for your own model.

    The job trains on every host, saves checkpoints and resumes after a preemption.
    """
    from tpuctl.jobspec.starters import write_starter

    invocation = of(context)
    ui, starter = invocation.ui, write_starter(framework, folder)
    if invocation.sim:
        ui.mark_simulated(announce=False)
    ui.say(f"Wrote {', '.join(starter.files)} to {starter.folder}.")
    if not ui.as_json:
        # A bare word could be taken for an example job's name.
        job = str(folder) if folder.is_absolute() or folder == Path() else f"./{folder}"
        if starter.name == "tensorflow":
            ui.note(f"Create its cluster with `{ui.command('up --framework tensorflow')}`.", "dim")
        ui.note(f"Run it with `{ui.command(f'run {shlex.quote(job)}')}`.", "dim")
    ui.result(starter)
