"""Checks the organization policies that forbid external IP addresses or require Secure Boot."""

from tpuctl.cluster.doctor.check import Finding
from tpuctl.cluster.doctor.context import Context

_SHIELDED = "compute.requireShieldedVm"


def external_ips(context: Context) -> Finding | None:
    if context.target.settings.internal_ips:
        return None
    if not context.apis.project.forbids_external_ips():
        return Finding("ok", "No organization policy forbids external IP addresses.")
    region = f" --region {context.target.region}" if context.target.region else ""
    return Finding(
        "problem",
        "Organization policy compute.vmExternalIpAccess forbids external IP addresses.",
        "Add --internal-ips. To check that the network supports that, run:",
        (f"tpuctl doctor --internal-ips{region}",),
    )


def shielded_vms(context: Context) -> Finding | None:
    if context.target.settings.secure_boot or not context.apis.project.enforces(_SHIELDED):
        return None
    # A node's hosts are in a project of Google's, where the policy may not apply.
    certain = bool({"instance", "group"} & set(context.target.provisioners))
    return Finding(
        "problem" if certain else "warning",
        f"Organization policy {_SHIELDED} allows only VMs with Secure Boot.",
        "Add --shielded-secure-boot.",
    )
