"""The machines that calls ask for, in one form whichever of the four ways they are asked in."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from tpuctl.sim.core.call import Call, Json, last_segment
from tpuctl.sim.gateway.required_permissions import template_link
from tpuctl.sim.project.networks import Attachment, BadNetwork, Networks, full_path


@dataclass(frozen=True)
class Blueprint:
    name: str
    """The short name of the node, instance or group, which is all that a token tells."""
    network: str
    subnetwork: str
    external_ip: bool
    secure_boot: bool


class Blueprints:
    """Remembers those that were accepted, and so knows which machines can call Google."""

    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self._templates: dict[str, Json] = {}
        self._plugs: dict[str, tuple[Attachment, bool]] = {}

    def template(self, call: Call) -> Json | None:
        """The properties of the template that this call makes a group from, if it does."""
        if call.name != "instanceGroupManagers.insert":
            return None
        return self._templates.get(full_path(template_link(call), "instanceTemplates") or "")

    def asked_in(self, call: Call) -> Iterator[Blueprint]:
        name = last_segment(call.resource)
        if call.name == "nodes.create":
            yield _node(name, call.body)
        elif call.name == "queuedResources.create":
            for spec in call.body.get("tpu", {}).get("nodeSpec", ()):
                yield _node(spec.get("nodeId", name), spec.get("node", {}))
        elif call.name == "instances.insert":
            yield _instance(name, call.body)
        elif (template := self.template(call)) is not None:
            yield _instance(name, template)

    def accept(self, call: Call) -> None:
        if call.name in ("instanceTemplates.insert", "regionInstanceTemplates.insert"):
            self._templates[call.resource] = call.body.get("properties", {})
        for machine in self.asked_in(call):
            # A request may be accepted and fail later for its network. It then makes no machine.
            with contextlib.suppress(BadNetwork):
                attachment = self._networks.attach(
                    call.caller, call.zone, machine.network, machine.subnetwork, bare_names=True
                )
                self._plugs[machine.name] = attachment, machine.external_ip

    def cut_off(self, machine: str) -> bool:
        plug = self._plugs.get(machine.partition("/")[0])
        return plug is not None and not self._networks.reaches_google(plug[0], external_ip=plug[1])


def _node(name: str, body: Json) -> Blueprint:
    config = body.get("networkConfig", {})
    return _blueprint(name, body, config, external_ip=config.get("enableExternalIps", False))


def _instance(name: str, body: Json) -> Blueprint:
    interface: Json = next(iter(body.get("networkInterfaces", ())), {})
    return _blueprint(name, body, interface, external_ip=bool(interface.get("accessConfigs")))


def _blueprint(name: str, body: Json, interface: Json, *, external_ip: bool) -> Blueprint:
    return Blueprint(
        name,
        interface.get("network", ""),
        interface.get("subnetwork", ""),
        external_ip,
        body.get("shieldedInstanceConfig", {}).get("enableSecureBoot", False),
    )
