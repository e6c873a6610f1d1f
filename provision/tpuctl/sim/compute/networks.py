"""Compute's read-only methods for networks, routes, firewalls and regions."""

from collections.abc import Callable, Iterator
from functools import partial

from tpuctl.sim.compute.listing import link, list_response
from tpuctl.sim.core.call import Call, Handler, Json, last_segment, omit_empty
from tpuctl.sim.core.capacity import COMPUTE_METRICS, Demand
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import lookup
from tpuctl.sim.core.ids import HOST_PROJECT
from tpuctl.sim.core.zones import ZONES, region_of
from tpuctl.sim.project.networks import Nat, Network

NETWORK_READS = (
    *("networks.get", "networks.list", "subnetworks.get", "subnetworks.list"),
    *("routers.list", "routes.list", "firewalls.list"),
)

# The API has no way to say that there is no limit.
_UNLIMITED = 1_000_000

_Describe = Callable[[Network], Iterator[tuple[str, Json]]]
"""Gives the path and the fields of each resource of one kind that a network has."""


class NetworksApi:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._link = partial(link, cloud)

    def handlers(self) -> dict[str, Handler]:
        return {
            "networks.get": partial(self._get, "network", self._network),
            "networks.list": partial(self._list, "network", self._network),
            "subnetworks.get": partial(self._get, "subnetwork", self._subnetworks),
            "subnetworks.list": partial(self._list, "subnetwork", self._subnetworks),
            "routers.list": partial(self._list, "router", self._routers),
            "routes.list": partial(self._list, "route", self._routes),
            "firewalls.list": partial(self._list, "firewall", self._firewalls),
            "regions.get": self._region,
            "projects.getXpnHost": self._host,
        }

    def _get(self, kind: str, describe: _Describe, call: Call) -> Json:
        return lookup(self._all(kind, describe, call.resource.rpartition("/")[0]), call)

    def _list(self, kind: str, describe: _Describe, call: Call) -> Json:
        return list_response(self._cloud, call, kind, self._all(kind, describe, call.resource))

    def _all(self, kind: str, describe: _Describe, collection: str) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for network in self._cloud.networks.by_path.values():
            for path, fields in describe(network):
                if path.startswith(f"{collection}/"):
                    found[path] = self._named(kind, path) | fields
                    if kind != "network":
                        found[path]["network"] = self._link(network.path)
                    if "/regions/" in path:
                        found[path]["region"] = self._link(collection.rpartition("/")[0])
        return found

    def _named(self, kind: str, path: str) -> Json:
        return {"kind": f"compute#{kind}", "name": last_segment(path), "selfLink": self._link(path)}

    def _network(self, network: Network) -> Iterator[tuple[str, Json]]:
        links = omit_empty({"subnetworks": [self._link(path) for path in network.subnetworks]})
        yield network.path, {"autoCreateSubnetworks": network.auto, **links}

    def _subnetworks(self, network: Network) -> Iterator[tuple[str, Json]]:
        for path, subnetwork in network.subnetworks.items():
            fields = {
                "ipCidrRange": subnetwork.cidr,
                "privateIpGoogleAccess": subnetwork.private_access,
                "purpose": subnetwork.purpose,
                "stackType": "IPV4_ONLY",
            }
            yield path, fields

    def _routers(self, network: Network) -> Iterator[tuple[str, Json]]:
        for number, nat in enumerate(network.nats):
            name = f"{last_segment(network.path)}-router-{number}"
            path = f"projects/{network.project}/regions/{nat.region}/routers/{name}"
            yield path, {"nats": [self._nat(nat)]}

    def _nat(self, nat: Nat) -> Json:
        served = [
            {"name": self._link(path), "sourceIpRangesToNat": ["ALL_IP_RANGES"]}
            for path in nat.subnetworks
        ]
        ranges = "LIST_OF_SUBNETWORKS" if served else "ALL_SUBNETWORKS_ALL_IP_RANGES"
        return omit_empty({"subnetworks": served}) | {
            "name": "nat",
            "type": "PUBLIC",
            "natIpAllocateOption": "AUTO_ONLY",
            "sourceSubnetworkIpRangesToNat": ranges,
        }

    def _routes(self, network: Network) -> Iterator[tuple[str, Json]]:
        everywhere = f"projects/{network.project}/global"
        stem = f"{everywhere}/routes/default-route-{last_segment(network.path)}"
        for number, subnetwork in enumerate(network.subnetworks.values()):
            hop = {"nextHopNetwork": self._link(network.path)}
            yield f"{stem}-{number}", {"destRange": subnetwork.cidr, "priority": 0, **hop}
        if network.default_route == "none":
            return
        hop = {"nextHopIp": "10.0.0.2"}
        if network.default_route == "internet":
            hop = {"nextHopGateway": self._link(f"{everywhere}/gateways/default-internet-gateway")}
        yield f"{stem}-out", {"destRange": "0.0.0.0/0", "priority": 1000, **hop}

    def _firewalls(self, network: Network) -> Iterator[tuple[str, Json]]:
        default = {"direction": "INGRESS", "priority": 1000, "disabled": False}
        for name, rule in network.firewalls.items():
            yield f"projects/{network.project}/global/firewalls/{name}", default | rule

    def _region(self, call: Call) -> Json:
        region, project = call.path["region"], call.resource.rsplit("/", 2)[0]
        zones = [f"{project}/zones/{zone}" for zone in ZONES if region_of(zone) == region]
        return self._named("region", call.resource) | {
            "status": "UP",
            "zones": [self._link(zone) for zone in zones],
            "quotas": [self._quota(Demand(metric, region, 0)) for metric in COMPUTE_METRICS],
        }

    def _quota(self, demand: Demand) -> Json:
        quotas = self._cloud.quotas
        return {
            "metric": demand.metric,
            "limit": float(min(quotas.limit(demand), _UNLIMITED)),
            "usage": float(quotas.usage(demand)),
        }

    def _host(self, call: Call) -> Json:
        if not self._cloud.networks.shared:
            return {}
        return self._named("project", f"projects/{HOST_PROJECT}") | {"xpnProjectStatus": "HOST"}
