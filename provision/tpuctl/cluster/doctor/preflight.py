"""The checks that `up` makes before it creates anything. Only a certain problem stops it."""

from collections.abc import Sequence
from dataclasses import replace

from tpuctl import errors
from tpuctl.cluster.doctor import (
    address_quota,
    check,
    connectivity,
    firewall,
    iam,
    org_policy,
    permissions,
)
from tpuctl.cluster.doctor.check import Finding
from tpuctl.cluster.doctor.context import Context, Target
from tpuctl.cluster.doctor.project import RESOURCE_MANAGER
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import Role
from tpuctl.session import Session


def preflight(
    session: Session, record: ClusterRecord, roles: Sequence[Role], *, detached: bool
) -> tuple[str, ...]:
    """Return warnings. Raises SetupError for every blocker at once, else RegionQuotaExceeded."""
    whole = _target(record, [spec.role for spec in record.specs])
    context = Context(session, session.cloud.best_effort, _target(record, roles))
    # The hosts' account and the quota must also cover the machines that already exist.
    whole_cluster = replace(context, target=whole)
    slices = len(record.tpu_specs)
    found = check.run(
        {
            "permissions": iam.caller,
            "hosts": lambda _: _hosts(
                whole_cluster, detached=detached, limited=record.limits.any_set
            ),
            "network": connectivity.network,
            "firewall": firewall.between_hosts,
            "external-ips": org_policy.external_ips,
            "shielded-vms": org_policy.shielded_vms,
            "addresses": lambda _: address_quota.external_addresses(whole_cluster, slices),
            "google-access": connectivity.google_access,
            "package-index": connectivity.package_index,
        },
        context,
    )
    quota = found.get("addresses")
    if blockers := [f for f in found.values() if f.status == "problem" and f is not quota]:
        raise _blocked(session.cloud.project, blockers)
    if quota and quota.status == "problem":
        raise errors.RegionQuotaExceeded(
            f"Not enough external IP address quota in {record.region}.",
            cause=quota.detail,
            remedy=quota.remedy,
        )
    return tuple(f"{f.detail} {f.remedy}" for f in found.values() if f.status == "warning")


def hosts_cannot_delete(session: Session, record: ClusterRecord, role: Role) -> bool:
    """Whether the project's policy has no grant that lets the hosts delete that machine.

    A new grant is in the policy at once, though it takes minutes to work.
    """
    target = _target(record, [role])
    missing = check.attempt(
        lambda: iam.hosts_missing(Context(session, session.cloud.best_effort, target))
    )
    deletes = permissions.required_to("delete", target.provisioners)
    return isinstance(missing, iam.Missing) and bool(missing.permissions & deletes)


def _target(record: ClusterRecord, roles: Sequence[Role]) -> Target:
    tpu = record.spec("tpu") if "tpu" in roles else None
    return Target(
        record.region,
        record.service_account,
        record.settings,
        slice_provisioner=tpu.provisioner if tpu else None,
        hosts=tpu.hosts if tpu else 0,
        controller="vm" in roles and record.spec("vm") is not None,
        name=record.name,
    )


def _hosts(context: Context, *, detached: bool, limited: bool) -> Finding:
    missing = iam.hosts_missing(context)
    finding = iam.hosts_finding(context, missing)
    deletes = permissions.required_to("delete", context.target.provisioners)
    if limited and missing.permissions & deletes and _hosts_cannot_verify(context, missing):
        detail = (
            f"{finding.detail} If it does have them, enable the API with which the hosts "
            f"verify that: "
            f"`gcloud services enable {RESOURCE_MANAGER} --project {context.project}`."
        )
        finding = replace(finding, status="problem", detail=detail)
    if detached and missing.permissions - deletes:
        return replace(
            finding, detail=f"{finding.detail} It also cannot create the TPU, as -d requires."
        )
    if finding.status != "problem":
        return finding
    if limited and missing.permissions & deletes:
        return replace(
            finding,
            detail=f"The cluster's limits could not be enforced. {finding.detail}",
            fix="You can turn the limits off (--idle off) and run `tpuctl down` yourself. "
            f"Otherwise: {finding.fix}",
        )
    return replace(finding, status="warning")


def _hosts_cannot_verify(context: Context, missing: iam.Missing) -> bool:
    """Without Resource Manager the hosts can only try a call, which a viewer could make too."""
    # A conditional role is one that somebody chose, and only that trial call can test it.
    if not missing.doubt or missing.doubt == "conditional":
        return False
    enabled = check.attempt(lambda: context.apis.services.enabled([RESOURCE_MANAGER]))
    return not isinstance(enabled, errors.TpuctlError) and RESOURCE_MANAGER not in enabled


def _blocked(project: str, blockers: Sequence[Finding]) -> errors.SetupError:
    def listed(texts: Sequence[str]) -> str:
        if len(texts) == 1:
            return texts[0]
        return "\n".join(f"{number}. {text}" for number, text in enumerate(texts, 1))

    return errors.SetupError(
        f"Project {project} is not ready for this cluster. Nothing was created.",
        cause=listed([blocker.detail for blocker in blockers]),
        remedy=("To fix them:\n" if len(blockers) > 1 else "")
        + listed([blocker.remedy for blocker in blockers]),
    )
