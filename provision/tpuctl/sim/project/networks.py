"""VPC networks and subnetworks: which a machine may attach to, and whether it reaches Google.

Guesses: an appliance behind the default route forwards everything, and Google's service agents
already have their roles in a host project. Firewall rules block no traffic.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from tpuctl.sim.core.call import Caller, Json, last_segment
from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.core.ids import HOST_PROJECT, PROJECT, PROJECT_NUMBER
from tpuctl.sim.core.zones import REGIONS, region_of
from tpuctl.sim.iam.roles import grants

DefaultRoute = Literal["internet", "appliance", "none"]

_LINK = re.compile(
    r"(?:https?://.+/compute/(?:v1|beta|alpha)/|/)?(?:projects/(?P<project>[^/]+)/)?"
    r"(?P<rest>(?:global|regions/[^/]+|zones/[^/]+)/(?P<collection>\w+)/[^/]+)"
)


@dataclass(eq=False)
class BadNetwork(Exception):
    field: Literal["network", "subnetwork"]
    value: str
    """The value in the request."""
    why: str
    """A sentence, in Compute's words."""
    missing: bool = False


@dataclass
class Subnetwork:
    path: str
    network: str
    cidr: str
    private_access: bool = False
    purpose: str = "PRIVATE"

    @property
    def region(self) -> str:
        return self.path.split("/")[3]


@dataclass(frozen=True)
class Nat:
    region: str
    subnetworks: tuple[str, ...]
    """Empty if it serves all of the region's subnetworks."""


@dataclass
class Network:
    path: str
    auto: bool
    default_route: DefaultRoute = "internet"
    subnetworks: dict[str, Subnetwork] = field(default_factory=dict)
    nats: list[Nat] = field(default_factory=list)
    firewalls: dict[str, Json] = field(default_factory=dict)

    @property
    def project(self) -> str:
        return self.path.split("/")[1]

    def add_subnetwork(self, name: str, region: str) -> Subnetwork:
        path = f"projects/{self.project}/regions/{region}/subnetworks/{name}"
        cidr = f"10.{128 * self.auto + 2 * len(self.subnetworks)}.0.0/20"
        self.subnetworks[path] = Subnetwork(path, self.path, cidr)
        return self.subnetworks[path]


class Networks:
    def __init__(self) -> None:
        self.by_path: dict[str, Network] = {}
        self.external_ips_allowed = True
        self.host_users: set[str] = set()
        """Who has roles/compute.networkUser in the host project."""
        self.add_default(private_access=True)

    def add(self, name: str, *, auto: bool, project: str = PROJECT) -> Network:
        network = Network(f"projects/{project}/global/networks/{name}", auto)
        for region in sorted(REGIONS) if auto else ():
            network.add_subnetwork(name, region)
        self.by_path[network.path] = network
        return network

    def add_default(self, *, private_access: bool) -> None:
        network = self.add("default", auto=True)
        for subnetwork in network.subnetworks.values():
            subnetwork.private_access = private_access
        everything = [{"IPProtocol": name, "ports": ["0-65535"]} for name in ("tcp", "udp")]
        for name, source, allowed in (
            ("icmp", "0.0.0.0/0", [{"IPProtocol": "icmp"}]),
            ("internal", "10.128.0.0/9", [*everything, {"IPProtocol": "icmp"}]),
            ("rdp", "0.0.0.0/0", [{"IPProtocol": "tcp", "ports": ["3389"]}]),
            ("ssh", "0.0.0.0/0", [{"IPProtocol": "tcp", "ports": ["22"]}]),
        ):
            rule = {"priority": 65534, "sourceRanges": [source], "allowed": allowed}
            network.firewalls[f"default-allow-{name}"] = rule

    @property
    def shared(self) -> bool:
        return any(network.project == HOST_PROJECT for network in self.by_path.values())

    def host_allows(self, email: str, permission: str) -> bool:
        return email in self.host_users and grants("roles/compute.networkUser", permission)

    def subnetwork(self, path: str) -> Subnetwork | None:
        owners = (network for network in self.by_path.values() if path in network.subnetworks)
        return next((network.subnetworks[path] for network in owners), None)

    def attach(
        self, caller: Caller, zone: str, network: str, subnetwork: str, *, bare_names: bool = False
    ) -> Subnetwork:
        """Return the subnetwork for a machine in this zone, or raise BadNetwork.

        Each of the two is empty, a URL or a partial one. The TPU API also takes `bare_names`.
        """
        region = region_of(zone)
        parent = self._network(network, bare_names) if network or not subnetwork else None
        if parent and not subnetwork:
            if not parent.auto:
                why = "Subnetwork should be specified for custom subnetmode network"
                raise BadNetwork("subnetwork", "", why)
            name = last_segment(parent.path)
            subnetwork = f"projects/{parent.project}/regions/{region}/subnetworks/{name}"
        found = self._subnetwork(caller, subnetwork, region, bare_names)
        if found.region != region:
            why = "Subnetwork must be in the same region as the instance."
        elif parent and found.network != parent.path:
            why = "Subnetwork does not belong to the specified network."
        elif found.purpose != "PRIVATE":
            why = "Subnetwork must have purpose=PRIVATE."
        else:
            return found
        raise BadNetwork("subnetwork", subnetwork, why)

    def reaches_google(self, subnetwork_path: str, *, external_ip: bool) -> bool:
        subnetwork = self.subnetwork(subnetwork_path)
        if subnetwork is None:
            return False
        network = self.by_path[subnetwork.network]
        # An external address, NAT and Private Google Access all leave by the internet gateway.
        if network.default_route != "internet":
            return network.default_route == "appliance"
        served = (nat.subnetworks for nat in network.nats if nat.region == subnetwork.region)
        translated = any(not paths or subnetwork.path in paths for paths in served)
        return external_ip or subnetwork.private_access or translated

    def _network(self, requested: str, bare_names: bool) -> Network:
        link = requested or "global/networks/default"
        link = f"global/networks/{link}" if bare_names and "/" not in link else link
        path = full_path(link, "networks")
        if path is None:
            raise BadNetwork("network", requested, "The URL is malformed.")
        if path not in self.by_path:
            why = "The referenced network resource cannot be found."
            raise BadNetwork("network", requested or "default", why, missing=True)
        return self.by_path[path]

    def _subnetwork(
        self, caller: Caller, requested: str, region: str, bare_names: bool
    ) -> Subnetwork:
        bare = bare_names and "/" not in requested
        path = full_path(
            f"regions/{region}/subnetworks/{requested}" if bare else requested, "subnetworks"
        )
        if path is None:
            raise BadNetwork("subnetwork", requested, "The URL is malformed.")
        permission = "compute.subnetworks.use"
        if in_host_project(path) and not self.host_allows(caller.email, permission):
            raise ApiError(403, f"Required '{permission}' permission for '{path}'")
        if found := self.subnetwork(path):
            return found
        why = "The referenced subnetwork resource cannot be found."
        raise BadNetwork("subnetwork", requested, why, missing=True)


def full_path(link: str, collection: str) -> str | None:
    """Turn a Compute URL, or a partial one, into a path that begins with `projects/`."""
    match = _LINK.fullmatch(link)
    if match is None or match["collection"] != collection:
        return None
    project = PROJECT if match["project"] in (None, PROJECT_NUMBER) else match["project"]
    return f"projects/{project}/{match['rest']}"


def in_host_project(path: str) -> bool:
    return f"{path}/".startswith(f"projects/{HOST_PROJECT}/")
