"""jobs: the example jobs that come with tpuctl. It needs no account."""

from typing import Annotated

import typer

from tpuctl.cli import completion
from tpuctl.cli.invocation import of


def jobs(
    context: typer.Context,
    job: Annotated[
        str | None,
        typer.Argument(help="Show this job's flags.", autocompletion=completion.bundled_jobs),
    ] = None,
) -> None:
    """List the example jobs, or show the flags of one."""
    from tpuctl.cli.output.ui import table
    from tpuctl.jobspec import example_jobs
    from tpuctl.jobspec.job import bundled_names

    ui = of(context).ui
    if job is None:
        found = [example_jobs.describe(name) for name in bundled_names()]
        table(ui, ("JOB", "DATA", "DESCRIPTION"), [(j.name, j.data, j.description) for j in found])
        ui.note(f"`{ui.command('jobs JOB')}` shows a job's flags.")
        ui.result(found)
        return
    text = example_jobs.help_of(job)
    ui.say(text.rstrip())
    ui.note(f"\nPut these flags after --: `{ui.command(f'run {job} [--data DATA] -- FLAGS')}`.")
    ui.result(example_jobs.describe(job), help=text)
