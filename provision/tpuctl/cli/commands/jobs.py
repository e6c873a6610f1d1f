"""`tpuctl jobs`."""

from typing import Annotated

import typer

from tpuctl.cli.commands import completion
from tpuctl.cli.invocation import Json, of

app = typer.Typer()


@app.command(rich_help_panel="Runs")
def jobs(
    context: typer.Context,
    job: Annotated[
        str | None,
        typer.Argument(help="Show this job's flags.", autocompletion=completion.bundled_jobs),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the jobs that come with tpuctl, or show the flags of one."""
    from tpuctl.cli.output.ui import table
    from tpuctl.jobspec import bundled
    from tpuctl.jobspec.job import bundled_names

    ui = of(context).ui
    if job is None:
        found = [bundled.describe(name) for name in bundled_names()]
        table(ui, ("JOB", "DATA", "WHAT"), [(j.name, j.data, j.description) for j in found])
        ui.note(f"`{ui.command('jobs JOB')}` shows a job's flags.")
        ui.result(found)
        return
    text = bundled.help_of(job)
    ui.say(text.rstrip())
    ui.note(f"\nThese go after --: `{ui.command(f'run {job} [--data DATA] -- FLAGS')}`.")
    ui.result(bundled.describe(job), help=text)
