"""doctor: whether the project is ready for a cluster, and the fixes for what is not."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from tpuctl.cli.flags import DryRun, Yes, from_table, given
from tpuctl.cli.invocation import of
from tpuctl.config.options.up import DOCTOR_OPTIONS


@from_table(
    replace(o, group="The cluster that you plan to create") for o in DOCTOR_OPTIONS.values()
)
def doctor(
    context: typer.Context,
    fix: Annotated[
        bool,
        typer.Option("--fix", help="Enable the APIs, and create a service account for the hosts."),
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    **options: Any,
) -> None:
    """Check that your project is ready for `up`, and fix what is not.

    Without --fix it changes nothing, and prints the fix for each problem.
    """
    from tpuctl.cli.output import doctor_views

    it = of(context)
    plan = it.client.plan_doctor(**given(options))
    if fix and plan.repairable:
        changes = plan.changes()
        doctor_views.changes(it.ui, plan, changes, dry_run=dry_run)
        if dry_run:
            it.ui.note("Dry run: nothing was changed.")
            it.ui.result(plan, changes=changes, dry_run=True)
            return
        if changes:
            plan = plan.apply(yes=it.ui.confirm("Go ahead?", assume_yes=yes))
    doctor_views.report(it.ui, plan)
    plan.require_healthy()
    it.ui.result(plan)
