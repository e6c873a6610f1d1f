"""up, down, status, ls, and the commands that change only the TPU or the VM."""

from typing import TYPE_CHECKING, Annotated, Unpack

import typer

from tpuctl.cli.invocation import DryRun, Invocation, Json, Name, Project, Yes, of
from tpuctl.cli.up_flags import (
    CAPACITY,
    COMMON,
    CONTROLLER,
    HOSTS,
    LIMITS,
    PLACE,
    PROJECT,
    ROLES,
    SLICE,
    Budget,
    Idle,
    Ttl,
    given,
    takes,
)

if TYPE_CHECKING:
    from tpuctl.config.options import UpArguments
    from tpuctl.protocol.cluster import Role

app = typer.Typer()

GiveUpFiles = Annotated[
    bool,
    typer.Option(
        "--purge", help="Give up files that it cannot save. If this is `down`, the bucket too."
    ),
]


@app.command(rich_help_panel="Cluster")
@takes(SLICE, PLACE, CAPACITY, ROLES, LIMITS, PROJECT, CONTROLLER, HOSTS, COMMON)
def up(context: typer.Context, **_: object) -> None:
    """Make a TPU slice, a controller VM and a bucket, or finish making them.

    gcloud's spellings work too, such as --accelerator-type, --version, --quiet, --format=json and
    --impersonate-service-account. The name goes after -n.

    It asks first on a terminal; in a script or a pipe it goes ahead.
    """
    _bring_up(context)


@app.command(rich_help_panel="Cluster")
def down(
    context: typer.Context,
    name: Name = None,
    purge: Annotated[
        bool,
        typer.Option(
            "--purge", help="Delete checkpoints, unfetched outputs and unsaved files too."
        ),
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Delete the TPU, the VM and, unless it holds your only copy of something, the bucket."""
    _take_down(of(context), name, None, purge=purge, dry_run=dry_run, yes=yes)


@app.command(rich_help_panel="Cluster")
def status(
    context: typer.Context, name: Name = None, project: Project = None, as_json: Json = False
) -> None:
    """Show a cluster's machines, hosts, price and latest run."""
    from tpuctl.cli.output import cluster_views

    it = of(context)
    cluster_views.status(it.ui, it.client.cluster(name).status(refresh=False), it.client.now())


@app.command(rich_help_panel="Cluster")
def ls(context: typer.Context, project: Project = None, as_json: Json = False) -> None:
    """List every cluster in the project."""
    from tpuctl.cli.output import cluster_views

    it = of(context)
    cluster_views.listing(it.ui, it.client.ls(), it.client.now())


@app.command(rich_help_panel="Cluster")
def extend(
    context: typer.Context,
    name: Name = None,
    idle: Idle = None,
    ttl: Ttl = None,
    budget: Budget = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Change a cluster's limits, or turn them off, and wait until its hosts have acknowledged."""
    from tpuctl.cli.output import cluster_views

    it = of(context)
    found = it.client.cluster(name).extend(
        idle=idle, ttl=ttl, budget=budget, dry_run=dry_run, yes=yes
    )
    cluster_views.extended(it.ui, found, it.client.now(), dry_run=dry_run)


@app.command(rich_help_panel="Only the TPU or the VM")
@takes(PLACE, LIMITS, PROJECT, CONTROLLER, COMMON)
def create_vm(context: typer.Context, **_: object) -> None:
    """Add the controller VM, and the bucket if there is none."""
    _bring_up(context, vm_only=True)


@app.command(rich_help_panel="Only the TPU or the VM")
@takes(SLICE, PLACE, CAPACITY, LIMITS, PROJECT, HOSTS, COMMON)
def create_tpu(context: typer.Context, **_: object) -> None:
    """Add the TPU slice, and the bucket if there is none."""
    _bring_up(context, tpu_only=True)


@app.command(rich_help_panel="Only the TPU or the VM")
def delete_tpu(
    context: typer.Context,
    name: Name = None,
    purge: GiveUpFiles = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Delete the TPU slice. If there is no VM, this is `down`."""
    _take_down(of(context), name, "tpu", purge=purge, dry_run=dry_run, yes=yes)


@app.command(rich_help_panel="Only the TPU or the VM")
def delete_vm(
    context: typer.Context,
    name: Name = None,
    purge: GiveUpFiles = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Delete the controller VM. If there is no TPU, this is `down`."""
    _take_down(of(context), name, "vm", purge=purge, dry_run=dry_run, yes=yes)


def _bring_up(context: typer.Context, **fixed: "Unpack[UpArguments]") -> None:
    from tpuctl.cli.output import cluster_views
    from tpuctl.config.options import UpArguments

    it, flags = of(context), context.params
    options = given(context, UpArguments.__annotations__)
    if fixed:
        fixed["name"] = it.client._name_to_extend(flags["name"])
    plan = it.client.plan_up(**{**options, **fixed})
    cluster_views.up_plan(it.ui, plan, dry_run=flags["dry_run"])
    if not flags["dry_run"]:
        harmless = not plan.changes and not plan.needs_consent
        consent = it.ui.confirm("Go ahead?", assume_yes=flags["yes"] or harmless)
        cluster = plan.apply(yes=consent)
        arrived = cluster.status(refresh=False)
        # Last of all, or the status could show the work of a `down` that began meanwhile.
        cluster._require_standing()
        cluster_views.arrived(it.ui, arrived, changed=plan.changes, named="name" in options)


def _take_down(
    it: Invocation,
    name: str | None,
    only: "Role | None",
    *,
    purge: bool = False,
    dry_run: bool,
    yes: bool,
) -> None:
    from tpuctl.cli.output import cluster_views

    plan = it.client.plan_down(name, only=only, purge=purge)
    cluster_views.down_plan(it.ui, plan, dry_run=dry_run)
    if not dry_run:
        consent = it.ui.confirm("Delete?", assume_yes=yes or not plan.deletes)
        result = plan.apply(yes=consent)
        cluster_views.gone(it.ui, plan, result, show=it.ui.say)
        it.ui.result(result, name=plan.name)
