"""Reads of Compute Engine's networks. Each is named by its path, from "projects/" on."""

from dataclasses import dataclass

from tpuctl import errors
from tpuctl.cloud.api_error import google_status
from tpuctl.cloud.transport.json_api import Json, JsonApi, name_in

_FOR_MACHINES = ("PRIVATE", "PRIVATE_RFC_1918")


@dataclass(frozen=True)
class Network:
    path: str
    subnetworks: tuple[str, ...]
    automatic: bool
    legacy: bool
    """It has no subnetworks, and needs none."""
    imports_routes: bool

    def within(self, region: str) -> tuple[str, ...]:
        return tuple(path for path in self.subnetworks if f"/regions/{region}/" in path)


@dataclass(frozen=True)
class Subnetwork:
    path: str
    network: str
    cidr: str
    google_access: bool
    for_machines: bool
    """Others are reserved for proxies and the like."""


@dataclass(frozen=True)
class Route:
    destination: str
    priority: int
    tags: tuple[str, ...]
    direct: bool
    """It leads to Google's internet gateway, and not to an appliance, tunnel or peer."""


@dataclass(frozen=True)
class Router:
    nat_for_all: bool
    nat_for: tuple[str, ...]
    has_peers: bool
    """It may learn routes, which no list of routes shows."""


@dataclass(frozen=True)
class FirewallRule:
    """An enabled rule for incoming TCP."""

    name: str
    allows: bool
    priority: int
    ports: tuple[range, ...]
    source_ranges: tuple[str, ...]
    sources: tuple[str, ...]
    """Tags or service accounts, as are the targets."""
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Quota:
    limit: int
    used: int


def path_of(url: str) -> str:
    return url[max(0, url.find("projects/")) :]


def project_in(path: str) -> str:
    return path.split("/")[1]


@dataclass(frozen=True)
class NetworkApi:
    api: JsonApi

    def network(self, path: str) -> Network | None:
        found = self._find(f"read network {name_in(path)}", path)
        if found is None:
            return None
        return Network(
            path,
            tuple(map(path_of, found.get("subnetworks", ()))),
            automatic=found.get("autoCreateSubnetworks", False),
            legacy="IPv4Range" in found,
            imports_routes=any(p.get("importCustomRoutes") for p in found.get("peerings", ())),
        )

    def subnetwork(self, path: str) -> Subnetwork | None:
        found = self._find(f"read subnetwork {name_in(path)}", path)
        if found is None:
            return None
        return Subnetwork(
            path,
            path_of(found["network"]),
            found.get("ipCidrRange", ""),
            found.get("privateIpGoogleAccess", False),
            found.get("purpose", "PRIVATE") in _FOR_MACHINES and "ipCidrRange" in found,
        )

    def host_project(self) -> str | None:
        """The project whose networks this one shares."""
        path = f"{self.api.project_path}/getXpnHost"
        return self.api.get("look for a Shared VPC", path).get("name")

    def routers(self, network: str, region: str) -> tuple[Router, ...]:
        path = f"projects/{project_in(network)}/regions/{region}/routers"
        found = self.api.items(f"list the routers of {region}", path)
        return tuple(_router(router) for router in found if path_of(router["network"]) == network)

    def routes(self, network: str) -> tuple[Route, ...]:
        found = self.api.items("list the routes", f"projects/{project_in(network)}/global/routes")
        return tuple(
            Route(
                route.get("destRange", ""),
                route.get("priority", 1000),
                tuple(route.get("tags", ())),
                "nextHopGateway" in route,
            )
            for route in found
            if path_of(route["network"]) == network
        )

    def firewall_rules(self, network: str) -> tuple[FirewallRule, ...]:
        path = f"projects/{project_in(network)}/global/firewalls"
        return tuple(
            _rule(rule)
            for rule in self.api.items("list the firewall rules", path)
            if path_of(rule["network"]) == network
            and rule.get("direction", "INGRESS") == "INGRESS"
            and not rule.get("disabled")
        )

    def policy_allows_ingress(self, network: str) -> bool:
        """Whether a firewall policy, which is separate from the rules, allows any ingress."""
        found = self.api.get("read the firewall policies", f"{network}/getEffectiveFirewalls")
        return any(
            rule.get("action") == "allow" and rule.get("direction") == "INGRESS"
            for policy in found.get("firewallPolicys", ())
            for rule in policy.get("rules", ())
        )

    def address_quota(self, region: str) -> Quota | None:
        path = f"{self.api.project_path}/regions/{region}"
        for quota in self.api.get(f"read the quotas of {region}", path).get("quotas", ()):
            if quota["metric"] == "IN_USE_ADDRESSES" and quota.get("limit", 0) >= 0:
                return Quota(int(quota.get("limit", 0)), int(quota.get("usage", 0)))
        return None

    def _find(self, action: str, path: str) -> Json | None:
        try:
            return self.api.find(action, path)
        except errors.NoProject:
            raise
        except errors.SetupError as error:
            # A missing network is translated to the error that suits a failed create.
            if google_status(error) == 404:
                return None
            raise


def _router(router: Json) -> Router:
    nats = [
        nat
        for nat in router.get("nats", ())
        if nat.get("type", "PUBLIC") == "PUBLIC"
        and "ENDPOINT_TYPE_VM" in (nat.get("endpointTypes") or ["ENDPOINT_TYPE_VM"])
    ]
    listed = (
        path_of(subnetwork["name"])
        for nat in nats
        for subnetwork in nat.get("subnetworks", ())
        if subnetwork.get("sourceIpRangesToNat") != ["LIST_OF_SECONDARY_IP_RANGES"]
    )
    for_all = any(nat.get("sourceSubnetworkIpRangesToNat", "").startswith("ALL_") for nat in nats)
    return Router(for_all, tuple(listed), bool(router.get("bgpPeers")))


def _rule(rule: Json) -> FirewallRule:
    spans = (
        span.split("-")
        for entry in rule.get("allowed") or rule.get("denied", ())
        if entry["IPProtocol"] in ("all", "tcp", "6")
        for span in entry.get("ports") or ["0-65535"]
    )
    return FirewallRule(
        rule["name"],
        bool(rule.get("allowed")),
        rule.get("priority", 1000),
        tuple(range(int(span[0]), int(span[-1]) + 1) for span in spans),
        tuple(rule.get("sourceRanges", ())),
        (*rule.get("sourceTags", ()), *rule.get("sourceServiceAccounts", ())),
        (*rule.get("targetTags", ()), *rule.get("targetServiceAccounts", ())),
    )
