"""doctor: whether the project is ready for a cluster, and the repair of what is not."""

from typing import Annotated, Any

import typer

from tpuctl.cli.invocation import DryRun, Impersonate, Json, Project, Yes, of

app = typer.Typer()


def _as_up(flag: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(
        flag, help=text, metavar=metavar, rich_help_panel="The cluster to check for"
    )


@app.command(rich_help_panel="Project")
def doctor(
    context: typer.Context,
    fix: Annotated[
        bool, typer.Option("--fix", help="Enable the APIs, and make an account for the hosts.")
    ] = False,
    zone: Annotated[list[str] | None, _as_up("--zone", "Its zone.", "ZONE")] = None,
    region: Annotated[str | None, _as_up("--region", "Or its region.", "REGION")] = None,
    size: Annotated[str | None, _as_up("--size", "Its TPU, such as v2-32.", "SIZE")] = None,
    api: Annotated[str | None, _as_up("--api", "What makes it: tpu or compute.", "API")] = None,
    network: Annotated[str | None, _as_up("--network", "Its VPC network.", "NAME")] = None,
    subnetwork: Annotated[str | None, _as_up("--subnetwork", "Its subnetwork.", "NAME")] = None,
    internal_ips: Annotated[
        bool | None, _as_up("--internal-ips", "It has no external addresses.")
    ] = None,
    pip_index_url: Annotated[
        str | None, _as_up("--pip-index-url", "Where its packages come from.", "URL")
    ] = None,
    service_account: Annotated[
        str | None, _as_up("--service-account", "What its hosts run as.", "ACCOUNT")
    ] = None,
    shielded_secure_boot: Annotated[
        bool | None, _as_up("--shielded-secure-boot", "Its machines use Secure Boot.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    project: Project = None,
    impersonate: Impersonate = None,
    as_json: Json = False,
) -> None:
    """Check that the project is ready for `up`, and say how to fix what is not."""
    from tpuctl.cli.output import doctor_views

    it = of(context)
    plan = it.client.plan_doctor(
        zone=zone,
        region=region,
        size=size,
        api=api,
        network=network,
        subnetwork=subnetwork,
        internal_ips=internal_ips,
        pip_index_url=pip_index_url,
        service_account=service_account,
        shielded_secure_boot=shielded_secure_boot,
    )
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
