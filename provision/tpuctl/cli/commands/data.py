"""The `data` group: convert, which has a module of its own, inspect, push and ls."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpuctl.cli.commands import data_convert
from tpuctl.cli.invocation import DryRun, Invocation, Json, Name, Project, Yes, of
from tpuctl.errors import BadInput, NoCluster, NoCredentials, NoProject, TpuctlError

if TYPE_CHECKING:
    from tpuctl.api.cluster import Cluster

app = typer.Typer(no_args_is_help=True, help="Make, check and upload TFRecord data sets.")
app.command()(data_convert.convert)


@app.command()
def inspect(
    context: typer.Context,
    path: Annotated[str, typer.Argument(help="A TFRecord file, a folder, or a gs:// URL.")],
    sheet: Annotated[
        str | None,
        typer.Option("--sheet", metavar="FILE", help="Draw a sample of its images, as in a.png."),
    ] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Check every record, and show the features, counts and class balance."""
    from tpuctl.api.tfrecords import inspect_data
    from tpuctl.cli.output import data_views
    from tpuctl.config.settings import expand_home

    it, is_url = of(context), path.startswith("gs://")
    found = inspect_data(
        path if is_url else it.settings.folder / expand_home(path),
        sheet=it.settings.folder / expand_home(sheet) if sheet else None,
        client=it.client if is_url else None,
        on_event=it.ui.progress.show,
    )
    data_views.inspection(it.ui, found)


@app.command()
def push(
    context: typer.Context,
    folder: Annotated[str, typer.Argument(help="Its files go up as they are.")],
    to: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME|URL",
            help="A name in the cluster's bucket, or a gs:// URL. Default: the folder's name.",
        ),
    ] = None,
    name: Name = None,
    allow_egress: Annotated[
        bool, typer.Option("--allow-egress", help="Accept a bucket outside the cluster's region.")
    ] = False,
    delete: Annotated[
        bool | None,
        typer.Option("--delete/--keep", help="What becomes of files that only the bucket has."),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Upload a folder, skipping what is there. `down` keeps it."""
    from tpuctl.api.data import plan_push
    from tpuctl.cli.output import data_views

    it = of(context)
    to_url = to is not None and to.startswith("gs://")
    cluster = _if_any(it, name, NoCluster, BadInput) if to_url else it.client.cluster(name)
    if cluster:
        plan = cluster.plan_push(folder, to, allow_egress=allow_egress, delete=delete)
    else:
        session, show = it.client._session, it.ui.progress.show
        plan = plan_push(session, None, folder, to, show, allow_egress=allow_egress, delete=delete)
    it.ui.warn(plan.warnings)
    if not dry_run:
        question = " ".join((*plan.needs_consent, "Go ahead?"))
        plan.apply(yes=bool(plan.needs_consent) and it.ui.confirm(question, assume_yes=yes))
    data_views.pushed(it.ui, plan, dry_run=dry_run)


@app.command()
def ls(
    context: typer.Context, name: Name = None, project: Project = None, as_json: Json = False
) -> None:
    """List the named data sets, and the data in the cluster's bucket."""
    from tpuctl.cli.output import data_views

    it = of(context)
    cluster = _if_any(it, name, NoCluster, NoCredentials, NoProject)
    held = cluster.data_sets() if cluster else []
    data_views.listing(it.ui, cluster.name if cluster else None, held)


def _if_any(it: Invocation, name: str | None, *absent: type[TpuctlError]) -> "Cluster | None":
    """For commands that are of use without a cluster, unless one was named."""
    try:
        return it.client.cluster(name)
    except absent as error:
        if name:
            raise
        it.ui.note(f"Going on without a cluster. {error.problem} {error.cause}", "dim")
        return None
