"""Checks that the firewall lets the hosts of a slice reach each other."""

import ipaddress

from tpuctl.cloud.compute.networks import FirewallRule, project_in
from tpuctl.cloud.transport.json_api import name_in
from tpuctl.cluster.doctor.check import Finding, attempt
from tpuctl.cluster.doctor.context import Context
from tpuctl.protocol.runs.leader_rules import COORDINATOR_PORTS

# libtpu's; torch_xla's, one for each chip of a host; and those of the job's coordinator.
_SLICE_PORTS = (range(8471, 8472), range(8476, 8484), COORDINATOR_PORTS)


def between_hosts(context: Context) -> Finding | None:
    """Only a warning, since a regional firewall policy is not among what is read."""
    if context.target.hosts < 2:
        return None
    api, path = context.apis.networks, context.network_path()
    found = api.firewall_rules(path)
    cidr, names = context.subnetwork().cidr, {*context.target.settings.tags, context.target.account}
    rules = [rule for rule in found if _applies(rule, cidr, names)]
    # At equal priority, a denial wins.
    rules.sort(key=lambda rule: (rule.priority, rule.allows))
    # The deciding rule can change only where one of the rules' ranges begins or ends.
    edges = {edge for rule in rules for span in rule.ports for edge in (span.start, span.stop)}
    ports = [port for span in _SLICE_PORTS for port in span if port == span.start or port in edges]
    deciding = [
        next((rule for rule in rules if any(port in span for span in rule.ports)), None)
        for port in ports
    ]
    if deciding[0] and all(rule and rule.allows for rule in deciding):
        return Finding("ok", f"Rule {deciding[0].name} lets the hosts of a slice reach each other.")
    if attempt(lambda: api.policy_allows_ingress(path)) is True:
        return Finding("unknown", "A firewall policy decides whether hosts can reach each other.")
    detail = f"No firewall rule of network {name_in(path)} lets the hosts of a"
    detail += " slice reach each other, so a multi-host job would hang."
    if denial := next((rule for rule in deciding if rule and not rule.allows), None):
        command = f"{allow_command(context, cidr)} --priority {max(0, denial.priority - 1)}"
        return Finding("warning", detail, f"Add a rule that overrides {denial.name}:", (command,))
    return Finding("warning", detail, "Add one:", (allow_command(context, cidr),))


def _applies(rule: FirewallRule, cidr: str, names: set[str | None]) -> bool:
    hosts = ipaddress.IPv4Network(cidr)
    ranges = (ipaddress.IPv4Network(r, strict=False) for r in rule.source_ranges if ":" not in r)
    from_hosts = any(map(hosts.subnet_of, ranges)) or bool(names & set(rule.sources))
    return from_hosts and (not rule.targets or bool(names & set(rule.targets)))


def allow_command(context: Context, cidr: str) -> str:
    path = context.network_path()
    return (
        f"gcloud compute firewall-rules create {name_in(path)}-allow-tpu-hosts "
        f"--network {name_in(path)} --allow tcp --source-ranges {cidr} --project {project_in(path)}"
    )
