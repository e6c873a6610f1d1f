"""gc: lists what costs money or uses quota in the project, and deletes orphaned resources."""

from typing import Annotated

import typer

from tpuctl.cli.flags import DryRun, Yes
from tpuctl.cli.invocation import of


def gc(
    context: typer.Context,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete your orphaned resources.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Find what still costs money or uses quota in the project.

    It also marks your orphaned resources: those that tpuctl created for you, and that no cluster
    uses any longer.
    """
    from tpuctl.cli.output import gc_views

    it = of(context)
    plan = it.client.plan_gc()
    gc_views.listing(it.ui, plan)
    if delete and not dry_run:
        gc_views.deletions(it.ui, plan, show=it.ui.note)
        consent = it.ui.confirm("Delete?", assume_yes=yes or not plan.deletes)
        gc_views.collected(it.ui, plan.apply(yes=consent))
    else:
        gc_views.next_step(it.ui, plan, dry_run=dry_run)
        plan.require_complete()
        it.ui.result(plan, **({"dry_run": True} if dry_run else {}))
