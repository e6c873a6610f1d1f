"""The `data inspect`, `data push` and `data ls` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpuctl.cli.commands import data_convert
from tpuctl.cli.flags import DryRun, Name, Yes
from tpuctl.cli.invocation import Invocation, of
from tpuctl.errors import BadInput, NoCluster, NoCredentials, NoProject, TpuctlError

if TYPE_CHECKING:
    from tpuctl.api.cluster import Cluster

app = typer.Typer(name="data", help="Convert, check, upload and list datasets.")
app.command()(data_convert.convert)


@app.command()
def inspect(
    context: typer.Context,
    path: Annotated[str, typer.Argument(help="A TFRecord file, a folder, or a gs:// URL.")],
    sheet: Annotated[
        str | None,
        typer.Option(
            "--sheet",
            metavar="FILE",
            help="Save 60 random images, with labels, to this .png or .jpg.",
        ),
    ] = None,
) -> None:
    """Check TFRecord files, and show their features, counts and class balance.

    Reads every record (plain, gzip or zlib) and verifies its checksum. Exits with code 2 if a
    file is damaged or does not match manifest.json. Without a manifest, splits are taken from
    the file names, and a file that was cut exactly between two records looks complete.

    Classes are counted from the first of these features that a record has: label,
    image/class/label, class, target, labels.

    A gs:// dataset is downloaded in full, and Google charges for that.
    """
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
    folder: Annotated[
        str, typer.Argument(help="The folder or file to upload. It is not converted.")
    ],
    to: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME|URL",
            help="A name to pass to --data later, or a gs:// URL. Default: the folder's name.",
        ),
    ] = None,
    name: Name = None,
    allow_egress: Annotated[
        bool,
        typer.Option(
            "--allow-egress",
            help="Allow a bucket outside the cluster's region, which costs more to read.",
        ),
    ] = False,
    delete: Annotated[
        bool | None,
        typer.Option(
            "--delete/--keep",
            help="Delete or keep files that are in the bucket but not in the folder.",
        ),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Upload a folder to the cluster's bucket, or to a gs:// URL.

    Files whose size and checksum match the bucket's are skipped, so the same command resumes an
    interrupted upload. A partly uploaded file starts again. Replacing or deleting files requires
    confirmation. `tpuctl down` keeps pushed data.

    Links are followed. Credential files and hidden files are skipped and listed, except hidden
    files of a data format, such as Zarr's .zarray.
    """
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
        question = " ".join((*plan.needs_consent, "Continue?"))
        plan.apply(yes=bool(plan.needs_consent) and it.ui.confirm(question, assume_yes=yes))
    data_views.pushed(it.ui, plan, dry_run=dry_run)


@app.command()
def ls(context: typer.Context, name: Name = None) -> None:
    """List the built-in datasets, and the datasets in the cluster's bucket."""
    from tpuctl.cli.output import data_views

    it = of(context)
    cluster = _if_any(it, name, NoCluster, NoCredentials, NoProject)
    held = cluster.data_sets() if cluster else []
    data_views.listing(it.ui, cluster.name if cluster else None, held)


def _if_any(it: Invocation, name: str | None, *absent: type[TpuctlError]) -> "Cluster | None":
    """Return None if there is no cluster, unless the user named one."""
    try:
        return it.client.cluster(name)
    except absent as error:
        if name:
            raise
        it.ui.note(f"Continuing without a cluster. {error.summary}", "dim")
        return None
