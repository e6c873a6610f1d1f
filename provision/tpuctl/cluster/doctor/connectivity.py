"""Checks that the hosts have a network, and can reach Google's APIs and a package index."""

from typing import Literal
from urllib.parse import urlsplit

from tpuctl import errors
from tpuctl.cloud.compute.networks import Route, project_in
from tpuctl.cloud.transport.json_api import name_in
from tpuctl.cluster.doctor import firewall
from tpuctl.cluster.doctor.check import Finding, attempt, is_conclusive, problem_from
from tpuctl.cluster.doctor.context import Context
from tpuctl.cluster.doctor.network_names import no_such_network

_EVERYWHERE = "0.0.0.0/0"
_THROUGH = {"nat": "Cloud NAT", "appliance": "the network's own default route"}
_CANNOT = {"none": "cannot", "perhaps": "may not"}

InternetRoute = Literal["nat", "appliance", "perhaps", "none"]


def network(context: Context) -> Finding:
    settings = context.target.settings
    if not settings.subnetwork and context.network() is None:
        if settings.network:
            return problem_from(no_such_network(settings.network))
        return Finding(
            "problem",
            f"Project {context.project} has no network named default.",
            "Name another with --network or --subnetwork, or create it:",
            (
                f"gcloud compute networks create default --project {context.project}",
                firewall.allow_command(context, "10.128.0.0/9"),
            ),
        )
    seen = None if settings.subnetwork else context.network()
    if context.target.region is None or (seen and seen.legacy):
        return Finding("ok", f"Network {name_in(context.network_path())} exists.")
    try:
        subnetwork = context.subnetwork()
    except errors.TpuctlError as error:
        if is_conclusive(error):
            return problem_from(error)
        raise
    owner = project_in(subnetwork.path)
    return Finding(
        "ok",
        f"Network {name_in(subnetwork.network)}, subnetwork {name_in(subnetwork.path)} "
        f"({subnetwork.cidr}){'' if owner == context.project else f', shared by {owner}'}.",
    )


def google_access(context: Context) -> Finding | None:
    if not context.target.settings.internal_ips:
        return None
    subnetwork = context.subnetwork()
    name = name_in(subnetwork.path)
    if subnetwork.google_access or _internet_route(context) == "nat":
        routes = attempt(context.routes)
        if isinstance(routes, tuple) and not any(map(_reaches_internet, routes)):
            return _no_route(context)
    if subnetwork.google_access:
        return Finding("ok", f"Subnetwork {name} has Private Google Access.")
    route_out = _internet_route(context)
    if route_out in ("none", "perhaps"):
        detail = (
            f"Without external IP addresses the hosts {_CANNOT[route_out]} reach "
            f"their bucket: subnetwork {name} has neither Private Google Access nor Cloud NAT."
        )
    elif context.target.slice_provisioner in ("node", "queued"):
        detail = (
            f"Subnetwork {name} reaches Google only through {_THROUGH[route_out]}. "
            "The Cloud TPU API also requires Private Google Access, and may reject the TPU."
        )
    else:
        return Finding("ok", f"Google's APIs are reached through {_THROUGH[route_out]}.")
    return Finding(
        "problem" if route_out == "none" else "warning",
        detail,
        "Turn on Private Google Access:",
        (
            f"gcloud compute networks subnets update {name} --enable-private-ip-google-access "
            f"--region {context.region} --project {project_in(subnetwork.path)}",
        ),
    )


def package_index(context: Context) -> Finding | None:
    if not context.target.settings.internal_ips:
        return None
    index = urlsplit(context.target.settings.pip_index_url).hostname or ""
    # Naming the public index does not make it reachable.
    if index and index.split(".")[-2:] not in (["pypi", "org"], ["python", "org"]):
        detail = (
            "Packages come from --pip-index-url. Whether the hosts can reach it was not checked."
        )
        return Finding("ok", detail)
    route_out = _internet_route(context)
    if route_out in ("nat", "appliance"):
        return Finding("ok", f"PyPI is reached through {_THROUGH[route_out]}.")
    path, region = context.network_path(), context.region
    name, place = name_in(path), f"--region {region} --project {project_in(path)}"
    detail = (
        f"Without external IP addresses the hosts {_CANNOT[route_out]} reach "
        f"a package index: network {name} has no Cloud NAT for them in {region}."
    )
    fix = "Name an index inside the network with --pip-index-url, or add Cloud NAT (not free):"
    if route_out == "none" and not index:
        detail += " tpuctl will upload Python packages from this computer to the bucket."
        fix = "If jobs need apt, git or a model hub, add Cloud NAT (not free):"
    return Finding(
        "problem" if route_out == "none" and index else "warning",
        detail,
        fix,
        (
            f"gcloud compute routers create {name}-nat --network {name} {place}",
            f"gcloud compute routers nats create {name}-nat --router {name}-nat "
            f"--auto-allocate-nat-external-ips --nat-all-subnet-ip-ranges {place}",
        ),
    )


def reaches_only_google(context: Context) -> bool:
    """False if in doubt."""
    return (
        context.target.settings.internal_ips and attempt(lambda: _internet_route(context)) == "none"
    )


def shared_network(context: Context) -> Finding | None:
    """The grants are in the host project, whose policy its users are seldom allowed to read."""
    path = context.target.settings.subnetwork
    if not path or (host := project_in(path)) == context.project:
        return None
    commands = [
        f"gcloud compute networks subnets add-iam-policy-binding {name_in(path)} "
        f"--member serviceAccount:{context.account} --role roles/compute.networkUser "
        f"--region {context.region} --project {host}"
    ]
    if context.target.slice_provisioner in ("node", "queued"):
        info = attempt(context.info)
        number = "PROJECT_NUMBER" if isinstance(info, errors.TpuctlError) else info.number
        commands.append(
            f"gcloud projects add-iam-policy-binding {host} --role roles/tpu.xpnAgent "
            f"--member serviceAccount:service-{number}@gcp-sa-tpu.iam.gserviceaccount.com"
        )
    return Finding(
        "unknown",
        f"tpuctl cannot check whether project {host} lets the hosts' service account and "
        "Google's service agents use its network.",
        "If `up` is denied permission, ask that project's administrator to run:",
        tuple(commands),
    )


def _internet_route(context: Context) -> InternetRoute:
    routers, path = context.routers(), context.subnetwork().path
    if any(router.nat_for_all or path in router.nat_for for router in routers):
        return "nat"
    tags = set(context.target.settings.tags)
    defaults = [
        route
        for route in context.routes()
        if route.destination == _EVERYWHERE and (not route.tags or tags & set(route.tags))
    ]
    best = min(defaults, key=lambda route: (route.priority, route.direct), default=None)
    if best and not best.direct:
        return "appliance"
    # A default route may be learned over BGP, or from a peer. Those are in no list that is read.
    seen = attempt(context.network)
    peered = isinstance(seen, errors.TpuctlError) or bool(seen and seen.imports_routes)
    return "perhaps" if not best or peered or any(r.has_peers for r in routers) else "none"


def _reaches_internet(route: Route) -> bool:
    return route.direct or route.destination == _EVERYWHERE


def _no_route(context: Context) -> Finding:
    """Only a warning, since Private Service Connect needs no such route."""
    path = context.network_path()
    return Finding(
        "warning",
        f"Network {name_in(path)} has no route to the internet gateway. "
        "Private Google Access and Cloud NAT both need one.",
        "Unless the hosts have another way to reach Google's APIs, add one:",
        (
            f"gcloud compute routes create {name_in(path)}-internet --network {name_in(path)} "
            f"--destination-range {_EVERYWHERE} --next-hop-gateway default-internet-gateway "
            f"--project {project_in(path)}",
        ),
    )
