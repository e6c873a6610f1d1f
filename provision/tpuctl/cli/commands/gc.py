"""gc: what bills or holds quota in the project, and the removal of our orphans."""

from typing import Annotated

import typer

from tpuctl.cli.invocation import DryRun, Json, Project, Yes, of

app = typer.Typer()


@app.command(rich_help_panel="Project")
def gc(
    context: typer.Context,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete what is yours and orphaned.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """List everything in the project that bills or holds quota, and find your orphans."""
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
