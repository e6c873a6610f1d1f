"""Resolves --network and --subnetwork, as names, paths or URLs, to Google's resource paths."""

import re
from collections.abc import Callable
from typing import TypeVar

from tpuctl import errors
from tpuctl.cloud.compute.networks import Network, NetworkApi, Subnetwork, project_in
from tpuctl.cloud.transport.json_api import name_in
from tpuctl.cluster.doctor.check import attempt
from tpuctl.parallel import parallel_map
from tpuctl.session import Session

T = TypeVar("T")

_PROJECT = r"(?:(?:https?://\S+?/|/)?projects/(?P<project>[-a-z0-9.:]+)/)?"
_NAME = r"(?P<name>[a-z](?:[-a-z0-9]*[a-z0-9])?)/?"
_NETWORK = _PROJECT + r"(?:(?:global/)?networks/)?" + _NAME
_SUBNETWORK = _PROJECT + r"(?:(?:regions/(?P<region>[-a-z0-9]+)/)?subnetworks/)?" + _NAME


def resolve_network(
    session: Session, network: str | None, subnetwork: str | None, region: str
) -> tuple[str, str]:
    """The values of `network` and `subnetwork` for the record. Unreadable ones go unchecked."""
    api, project = session.cloud.best_effort.networks, session.cloud.project
    if not network and not subnetwork:
        return _default_network(api, project, region)
    net = _parse(_NETWORK, network, "network", "global/networks") if network else {}
    if not subnetwork:
        tail = f"global/networks/{net['name']}"
        path, found = _locate(api, api.network, net["project"], project, tail)
        if found is None:
            raise no_such_network(path)
        return path, only_subnetwork(api, found, region) if isinstance(found, Network) else ""
    sub = _parse(_SUBNETWORK, subnetwork, "subnetwork", "regions/REGION/subnetworks")
    if sub["region"] not in (None, region):
        raise errors.BadInput(
            f"Subnetwork {sub['name']} is in {sub['region']}, but the cluster is in {region}.",
            cause="A TPU or VM must use a subnetwork in its own region.",
            remedy=f"Use --region {sub['region']}, or a subnetwork in {region}.",
        )
    tail = f"regions/{region}/subnetworks/{sub['name']}"
    path, seen = _locate(api, api.subnetwork, sub["project"] or net.get("project"), project, tail)
    if seen is None:
        raise no_such_subnetwork(path)
    asked = net and f"projects/{net['project'] or project_in(path)}/global/networks/{net['name']}"
    if not isinstance(seen, Subnetwork):
        return asked or "", path
    if asked and asked != seen.network:
        raise errors.BadInput(
            f"Subnetwork {sub['name']} is not in network {network}.",
            cause=f"It belongs to {seen.network}.",
            remedy="Leave out --network, which the subnetwork implies.",
        )
    if not seen.for_machines:
        raise errors.BadInput(
            f"Subnetwork {sub['name']} cannot be used for TPUs or VMs.",
            cause="It is reserved for another purpose, or has no IPv4 range.",
            remedy=_listing(path),
        )
    return seen.network, path


def _default_network(api: NetworkApi, project: str, region: str) -> tuple[str, str]:
    """Empty if Google would choose it anyway, or if it is unusable, which the checks report."""
    found = attempt(lambda: api.network(f"projects/{project}/global/networks/default"))
    if isinstance(found, Network):
        path = attempt(lambda: only_subnetwork(api, found, region))
        if path and isinstance(path, str) and not (found.automatic and name_in(path) == "default"):
            return found.path, path
    return "", ""


def only_subnetwork(api: NetworkApi, network: Network, region: str) -> str:
    """Named even in an automatic network, since the Cloud TPU API would assume "default"."""
    paths, name = network.within(region), name_in(network.path)
    if network.legacy:
        return ""
    automatic = [path for path in paths if name_in(path) == name and network.automatic]
    if len(paths := tuple(automatic) or paths) > 1:
        seen = parallel_map(lambda path: attempt(lambda: api.subnetwork(path)), paths)
        reserved = {s.path for s in seen if isinstance(s, Subnetwork) and not s.for_machines}
        paths = tuple(path for path in paths if path not in reserved)
    if len(paths) > 1:
        raise errors.BadInput(
            f"Network {name} has several subnetworks in {region}.",
            cause=f"They are {', '.join(sorted(map(name_in, paths)))}.",
            remedy=f"Add --subnetwork {min(map(name_in, paths))}, or another of them.",
        )
    if not paths:
        elsewhere = sorted({path.split("/")[3] for path in network.subnetworks} - {region})
        raise errors.SetupError(
            f"Network {name} has no usable subnetwork in {region}.",
            cause=f"It has subnetworks in {', '.join(elsewhere)}."
            if elsewhere
            else "It has no others.",
            remedy=f"Pick another region, or run `gcloud compute networks subnets create "
            f"{name}-{region} --network {name} --region {region} --range CIDR "
            f"--enable-private-ip-google-access --project {project_in(network.path)}`.",
        )
    return paths[0]


def no_such_network(path: str) -> errors.BadInput:
    return errors.BadInput(
        f"There is no network {name_in(path)}.",
        cause=f"tpuctl looked for it in project {project_in(path)}.",
        remedy=f"Pick one from `gcloud compute networks list --project {project_in(path)}`.",
    )


def no_such_subnetwork(path: str) -> errors.BadInput:
    return errors.BadInput(
        f"There is no subnetwork {name_in(path)} in {path.split('/')[3]}.",
        cause=f"tpuctl looked for it in project {project_in(path)}.",
        remedy=_listing(path),
    )


def _listing(path: str) -> str:
    command = f"gcloud compute networks subnets list-usable --project {project_in(path)}"
    return f"Pick one from `{command}`."


def _parse(pattern: str, given: str, what: str, middle: str) -> dict[str, str]:
    if match := re.fullmatch(pattern, given.strip()):
        return match.groupdict()
    raise errors.BadInput(
        f"{given!r} is not a valid {what} name.",
        cause=f"--{what} takes a name, or a path like projects/PROJECT/{middle}/NAME.",
        remedy="`gcloud compute networks subnets list --uri` shows the paths.",
    )


def _locate(
    api: NetworkApi, read: Callable[[str], T | None], named: str | None, own: str, tail: str
) -> tuple[str, T | errors.TpuctlError | None]:
    """In the named project; else in our own, and then in the one whose networks it shares."""

    def look(project: str) -> tuple[str, T | errors.TpuctlError | None]:
        path = f"projects/{project}/{tail}"
        found = attempt(lambda: read(path))
        return path, None if isinstance(found, errors.NoProject) else found

    path, found = look(named or own)
    if found is not None or named:
        return path, found
    host = attempt(api.host_project)
    if isinstance(host, errors.TpuctlError):
        raise errors.BadInput(
            f"Project {own} has no {tail.split('/')[-2].removesuffix('s')} {name_in(tail)}.",
            cause=f"It may be in a Shared VPC, which tpuctl could not check: {host.cause}",
            remedy=f"Check the name, or give its full path: projects/HOST_PROJECT/{tail}.",
        )
    return look(host) if host else (path, None)
