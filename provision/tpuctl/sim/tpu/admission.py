"""What a request for a node must satisfy, whatever else exists."""

from dataclasses import dataclass

from tpuctl.sim import rules
from tpuctl.sim.call import Call, Json, sparse
from tpuctl.sim.errors import ApiError, not_simulated
from tpuctl.sim.geography import region_of
from tpuctl.sim.iam import CLOUD_PLATFORM, DEFAULT_SERVICE_ACCOUNT, Iam
from tpuctl.sim.roles import ACT_AS
from tpuctl.sim.tpu.catalogue import OFFERED, SIZES, Size
from tpuctl.sim.world import PROJECT

_DESCRIPTION_LENGTH = 512
_KEPT_AS_SENT = ("description", "runtimeVersion", "labels", "metadata", "tags")


@dataclass(frozen=True)
class NodeSpec:
    id: str
    zone: str
    size: Size
    body: Json
    """The request's fields, with Google's defaults filled in."""

    def scheduled(self, *modes: str) -> bool:
        return any(mode in self.body["schedulingConfig"] for mode in modes)

    @property
    def external_ips(self) -> bool:
        return "enableExternalIps" in self.body["networkConfig"]


def admit(iam: Iam, call: Call) -> NodeSpec:
    body, name = call.body, call.query.get("nodeId", "")
    if call.zone not in OFFERED:
        raise _bad(f'The requested zone "{call.zone}" is not supported.')
    if not rules.NAME.fullmatch(name):
        raise _bad(f'The node ID "{name}" must match "{rules.NAME.pattern}".')
    for field in ("dataDisks", "networkConfigs"):
        if body.get(field):
            raise not_simulated(f"nodes with {field}")
    size = _size(body, call.zone)
    _check_fields(body, size)
    scheduling = sparse(body.get("schedulingConfig", {}))
    if len(scheduling) > 1:
        raise _bad(f"At most one of {', '.join(sorted(scheduling))} can be set.")
    filled = sparse({field: body.get(field) for field in _KEPT_AS_SENT}) | {
        "acceleratorType": size.name,
        "acceleratorConfig": size.config,
        "schedulingConfig": scheduling,
        "networkConfig": _network(body.get("networkConfig", {}), call.zone),
        "serviceAccount": _account(iam, call),
        "shieldedInstanceConfig": sparse(body.get("shieldedInstanceConfig", {})),
    }
    return NodeSpec(name, call.zone, size, filled)


def _bad(message: str) -> ApiError:
    return ApiError(400, f"Cloud TPU received a bad request. {message}")


def _size(body: Json, zone: str) -> Size:
    name, config = body.get("acceleratorType"), body.get("acceleratorConfig")
    if bool(name) == bool(config):
        raise _bad("Exactly one of accelerator_type and accelerator_config must be set.")
    if config:
        unknown = f"{config.get('type')} {config.get('topology')}"
        name = next((size.name for size in SIZES.values() if size.config == config), unknown)
    for size in OFFERED[zone]:
        if size.name == name:
            return size
    raise _bad(
        f'The requested accelerator configuration for accelerator type, "{name}", could not be '
        f'found in the zonal accelerator configurations for "{zone}".; the accelerator {name} '
        f"was not found in zone {zone}"
    )


def _check_fields(body: Json, size: Size) -> None:
    runtime = body.get("runtimeVersion", "")
    if runtime not in size.runtimes:
        raise _bad(f'The runtime version "{runtime}" cannot be used with "{size.name}".')
    if len(body.get("description", "")) > _DESCRIPTION_LENGTH:
        raise _bad(f"The description is longer than {_DESCRIPTION_LENGTH} characters.")
    for tag in body.get("tags", ()):
        if not rules.NAME.fullmatch(tag):
            raise _bad(f'The tag "{tag}" must match "{rules.NAME.pattern}".')
    if problem := rules.label_problem(body.get("labels", {})):
        raise _bad(problem)
    if problem := rules.metadata_problem(body.get("metadata", {})):
        raise _bad(problem)


def _network(config: Json, zone: str) -> Json:
    filled = sparse(config)
    existing = {
        "network": "global/networks/default",
        "subnetwork": f"regions/{region_of(zone)}/subnetworks/default",
    }
    for field, path in existing.items():
        asked = config.get(field) or "default"
        if rules.relative(asked) not in ("default", path):
            title = field.title()
            raise _bad(f'The field "{title}" cannot be "{asked}": requested resource not found')
        filled[field] = f"projects/{PROJECT}/{path}"
    return filled


def _account(iam: Iam, call: Call) -> Json:
    asked = call.body.get("serviceAccount", {})
    email = asked.get("email") or DEFAULT_SERVICE_ACCOUNT
    if not iam.has_service_account(email):
        raise _bad(f'The service account "{email}" was not found.')
    if not iam.allows(call.caller.email, ACT_AS):
        raise ApiError(403, f"Permission '{ACT_AS}' denied on service account {email}")
    return {"email": email, "scope": asked.get("scope") or [CLOUD_PLATFORM]}
