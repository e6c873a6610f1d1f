"""Validates a request for a node, and fills in the defaults."""

import re
from dataclasses import dataclass

from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Call, Json, omit_empty
from tpuctl.sim.core.capacity import Demand, regional
from tpuctl.sim.core.errors import ApiError, bad_request, not_simulated, reject_unsimulated
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.iam.auth import CLOUD_PLATFORM, DEFAULT_SERVICE_ACCOUNT, Iam
from tpuctl.sim.iam.roles import ACT_AS
from tpuctl.sim.machines.fleet import Fleet
from tpuctl.sim.project.networks import BadNetwork, Networks
from tpuctl.sim.tpu.catalog import OFFERED, SIZES, Size, size_for_config

_DESCRIPTION_LENGTH = 512
_DISK_PATH = re.compile(r"zones/([^/]+)/disks/[^/]+")
_PATCHABLE = ("description", "labels", "metadata", "tags")
_EXTERNAL_IPS = ("network_config.enable_external_ips", "networkConfig.enableExternalIps")
_KEPT_AS_SENT = ("description", "runtimeVersion", "labels", "metadata", "tags")


@dataclass(frozen=True)
class NodeSpec:
    id: str
    zone: str
    size: Size
    body: Json
    """The request's fields, with Google's defaults filled in."""
    reservation: str | None = None
    """The reservation that a reserved node must use. None means any."""

    @property
    def name(self) -> str:
        return f"projects/{PROJECT}/locations/{self.zone}/nodes/{self.id}"

    def scheduled(self, *modes: str) -> bool:
        return any(mode in self.body["schedulingConfig"] for mode in modes)

    @property
    def external_ips(self) -> bool:
        return "enableExternalIps" in self.body["networkConfig"]

    @property
    def addresses(self) -> Demand:
        return regional("IN_USE_ADDRESSES", self.zone, self.size.hosts * self.external_ips)


def validate_node(fleet: Fleet, call: Call, name: str, body: Json) -> NodeSpec:
    """`body` is a node, sent alone or inside a queued resource."""
    validation.check_secure_boot(fleet.cloud, call, body)
    if call.zone not in OFFERED:
        raise bad_request(f'The requested zone "{call.zone}" is not supported.')
    if not validation.NAME.fullmatch(name):
        raise bad_request(f'The node ID "{name}" must match "{validation.NAME.pattern}".')
    reject_unsimulated("nodes", body, ("networkConfigs", "bootDiskConfig"))
    size = _size(body, call.zone)
    if (runtime := body.get("runtimeVersion", "")) not in size.runtimes:
        raise bad_request(f'The runtime version "{runtime}" cannot be used with "{size.name}".')
    _check_patchable(body)
    disks = _data_disks(body.get("dataDisks", []), call.zone)
    optional = {field: body.get(field) for field in _KEPT_AS_SENT} | {"dataDisks": disks}
    filled = omit_empty(optional) | {
        "acceleratorType": size.name,
        "acceleratorConfig": size.config,
        "schedulingConfig": _scheduling(body.get("schedulingConfig", {})),
        "networkConfig": _network(fleet.cloud.networks, call, body.get("networkConfig", {})),
        "serviceAccount": _account(fleet.iam, call, body.get("serviceAccount", {})),
        "shieldedInstanceConfig": omit_empty(body.get("shieldedInstanceConfig", {})),
    }
    return NodeSpec(name, call.zone, size, filled)


def validate_patch(call: Call) -> Json:
    """A field in the mask is replaced whole, and so cleared if the body lacks it."""
    mask = call.query.get("updateMask", "").split(",")
    for field in mask:
        if field in _EXTERNAL_IPS:
            raise not_simulated("changes to a node's external addresses")
        if field not in _PATCHABLE:
            raise bad_request(f'The update mask "{field}" must be among {", ".join(_PATCHABLE)}.')
    _check_patchable({field: call.body[field] for field in mask if field in call.body})
    return {field: call.body.get(field) for field in mask}


def _size(body: Json, zone: str) -> Size:
    name, config = body.get("acceleratorType", ""), body.get("acceleratorConfig")
    if bool(name) == bool(config):
        raise bad_request("Exactly one of accelerator_type and accelerator_config must be set.")
    size = size_for_config(config) if config else SIZES.get(name)
    if size and zone in size.family.zones:
        return size
    if config:
        name = size.name if size else f"{config.get('type')} {config.get('topology')}"
    raise bad_request(
        f'The requested accelerator configuration for accelerator type, "{name}", could not be '
        f'found in the zonal accelerator configurations for "{zone}".; the accelerator {name} '
        f"was not found in zone {zone}"
    )


def _scheduling(config: Json) -> Json:
    scheduling = omit_empty(config)
    if unknown := scheduling.keys() - {"preemptible", "reserved", "spot"}:
        raise not_simulated(f"nodes with schedulingConfig.{min(unknown)}")
    if len(scheduling) > 1:
        raise bad_request(f"At most one of {', '.join(sorted(scheduling))} can be set.")
    return scheduling


def _check_patchable(body: Json) -> None:
    if len(body.get("description", "")) > _DESCRIPTION_LENGTH:
        raise bad_request(f"The description is longer than {_DESCRIPTION_LENGTH} characters.")
    for tag in body.get("tags", ()):
        if not validation.NAME.fullmatch(tag):
            raise bad_request(f'The tag "{tag}" must match "{validation.NAME.pattern}".')
    if problem := validation.label_problem(body.get("labels", {})):
        raise bad_request(problem)
    if problem := validation.metadata_problem(body.get("metadata", {})):
        raise bad_request(problem)


def _network(networks: Networks, call: Call, config: Json) -> Json:
    # Unlike Compute, this API infers neither from the other.
    network, subnetwork = (config.get(field) or "default" for field in ("network", "subnetwork"))
    try:
        found = networks.attach(call.caller, call.zone, network, subnetwork, bare_names=True)
    except BadNetwork as error:
        why = "requested resource not found" if error.missing else error.why
        field = error.field.title()
        raise bad_request(f'The field "{field}" cannot be "{error.value}": {why}') from error
    return omit_empty(config) | {"network": found.network, "subnetwork": found.path}


def _account(iam: Iam, call: Call, requested: Json) -> Json:
    email = requested.get("email") or DEFAULT_SERVICE_ACCOUNT
    if not iam.has_service_account(email):
        raise bad_request(f'The service account "{email}" was not found.')
    if not iam.may_act_as(call.caller.email, email):
        raise ApiError(403, f"Permission '{ACT_AS}' denied on service account {email}")
    return {"email": email, "scope": requested.get("scope") or [CLOUD_PLATFORM]}


def _data_disks(requested: list[Json], zone: str) -> list[Json]:
    """Return each disk with its full name and its mode."""
    disks: dict[str, Json] = {}
    for disk in requested:
        if disk.get("workerIds"):
            raise not_simulated("data disks for some workers only")
        source = disk.get("sourceDisk", "")
        path = _DISK_PATH.fullmatch(validation.relative(source)) if "projects/" in source else None
        if path is None:
            raise bad_request(f'"{source}" is not the full path of a disk in this project.')
        if path[1] != zone:
            raise bad_request(f'The disk "{source}" is not in the node\'s zone, {zone}.')
        name = f"projects/{PROJECT}/{path[0]}"
        if name in disks:
            raise bad_request(f'The disk "{source}" is given twice.')
        mode = "READ_ONLY" if disk.get("mode") == "READ_ONLY" else "READ_WRITE"
        disks[name] = {"sourceDisk": name, "mode": mode}
    return list(disks.values())
