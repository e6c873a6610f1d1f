"""up, down, status, ls, extend, and the commands that create or delete only the TPU or the VM."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tpuctl.cli.flags import DryRun, Name, Yes, from_table, given
from tpuctl.cli.invocation import of
from tpuctl.config.options.option import LIMITS, Option
from tpuctl.config.options.up import UP_OPTIONS

if TYPE_CHECKING:
    from tpuctl.protocol.machine_spec import Role

Purge = Annotated[
    bool,
    typer.Option(
        "--purge",
        help="Go ahead even if files on the machine cannot be saved. If it is the cluster's last "
        "machine, also delete the bucket, with its checkpoints and outputs.",
    ),
]


def _options_for(role: "Role") -> Iterator[Option]:
    for option in UP_OPTIONS.values():
        if option.name == "name":
            yield replace(option, help="The cluster. Default: your only one, or your login name.")
        elif option.name == "zone" and role == "vm":
            yield replace(option, help="The zone for the VM. Repeat it to try several in order.")
        elif option.role in (None, role) and option.name not in ("tpu_only", "vm_only"):
            yield option


@from_table(UP_OPTIONS.values())
def up(context: typer.Context, dry_run: DryRun = False, yes: Yes = False, **options: Any) -> None:
    """Create a cluster: a TPU slice, a controller VM and a bucket.

    It shows the price and asks first, except in a script or a pipe. If it is interrupted, run it
    again to finish. gcloud's names for the options work too.

    \b
      tpuctl up --size v6e-8 --spot
    """
    _bring_up(context, given(options), dry_run=dry_run, yes=yes)


def down(
    context: typer.Context,
    name: Name = None,
    purge: Annotated[
        bool,
        typer.Option(
            "--purge",
            help="Always delete the bucket, with any checkpoints and outputs that you have not "
            "downloaded, and go ahead even if files on the hosts cannot be saved.",
        ),
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Delete the cluster, so that it stops costing money.

    The bucket is kept if it has your only copy of something, such as checkpoints or outputs that
    you have not downloaded.
    """
    _take_down(context, name, None, purge=purge, dry_run=dry_run, yes=yes)


def status(context: typer.Context, name: Name = None) -> None:
    """Show a cluster's machines, cost and latest run."""
    it = of(context)
    found = it.cluster(name, "tpuctl.cluster.status").status(refresh=False)
    from tpuctl.cli.output import cluster_views

    cluster_views.status(it.ui, found, it.client.now())


def ls(context: typer.Context) -> None:
    """List every cluster in the project."""
    from tpuctl.cli.output import cluster_views

    it = of(context)
    cluster_views.listing(it.ui, it.client.ls(), it.client.now())


# Without the default of `up`: a limit that is left out stays as it is.
@from_table(
    replace(option, help=option.help.partition(" Default:")[0])
    for option in UP_OPTIONS.values()
    if option.group == LIMITS
)
def extend(
    context: typer.Context,
    name: Name = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    **limits: Any,
) -> None:
    """Change a cluster's idle, time or budget limit.

    To remove a limit, set it to off. Limits that you leave out stay as they are. The command
    returns when the hosts have confirmed the change.

    \b
      tpuctl extend --ttl 4h
    """
    from tpuctl.cli.output import cluster_views

    it = of(context)
    found = it.client.cluster(name).extend(**limits, dry_run=dry_run, yes=yes)
    cluster_views.extended(it.ui, found, it.client.now(), dry_run=dry_run)


@from_table(_options_for("vm"))
def create_vm(
    context: typer.Context, dry_run: DryRun = False, yes: Yes = False, **options: Any
) -> None:
    """Create only the controller VM, and the bucket if there is none."""
    _bring_up(context, given(options) | {"vm_only": True}, dry_run=dry_run, yes=yes)


@from_table(_options_for("tpu"))
def create_tpu(
    context: typer.Context, dry_run: DryRun = False, yes: Yes = False, **options: Any
) -> None:
    """Create only the TPU slice, and the bucket if there is none."""
    _bring_up(context, given(options) | {"tpu_only": True}, dry_run=dry_run, yes=yes)


def delete_tpu(
    context: typer.Context,
    name: Name = None,
    purge: Purge = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Delete only the TPU slice.

    If the cluster has no controller VM, this is the same as `down`.
    """
    _take_down(context, name, "tpu", purge=purge, dry_run=dry_run, yes=yes)


def delete_vm(
    context: typer.Context,
    name: Name = None,
    purge: Purge = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Delete only the controller VM.

    If the cluster has no TPU, this is the same as `down`.
    """
    _take_down(context, name, "vm", purge=purge, dry_run=dry_run, yes=yes)


def _bring_up(context: typer.Context, options: dict[str, Any], *, dry_run: bool, yes: bool) -> None:
    from tpuctl.cli.output import cluster_views

    it, named = of(context), "name" in options
    if context.info_name != "up":
        options["name"] = it.client._name_to_extend(options.get("name"))
    plan = it.client.plan_up(**options)
    cluster_views.up_plan(it.ui, plan, dry_run=dry_run)
    if not dry_run:
        harmless = not plan.changes and not plan.needs_consent
        cluster = plan.apply(yes=it.ui.confirm("Go ahead?", assume_yes=yes or harmless))
        arrived = cluster.status(refresh=False)
        # Last of all, or the status could show the work of a `down` that began meanwhile.
        cluster._require_not_deleted()
        cluster_views.arrived(it.ui, arrived, changed=plan.changes, named=named)


def _take_down(
    context: typer.Context,
    name: str | None,
    only: "Role | None",
    *,
    purge: bool,
    dry_run: bool,
    yes: bool,
) -> None:
    from tpuctl.cli.output import cluster_views

    it = of(context)
    plan = it.client.plan_down(name, only=only, purge=purge)
    cluster_views.down_plan(it.ui, plan, dry_run=dry_run)
    if not dry_run:
        consent = it.ui.confirm("Delete?", assume_yes=yes or not plan.deletes)
        result = plan.apply(yes=consent)
        cluster_views.gone(it.ui, plan, result, show=it.ui.say)
        it.ui.result(result, name=plan.name)
