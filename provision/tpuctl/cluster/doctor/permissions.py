"""The IAM permissions that each provisioner requires, and those of the hosts' custom roles."""

from collections.abc import Iterable, Mapping

from tpuctl.cloud.errors import ADMIN_ROLES
from tpuctl.protocol.machine_spec import Provisioner
from tpuctl.protocol.runs.images import PULL_PERMISSION
from tpuctl.units import first_few


def _named(*groups: str) -> frozenset[str]:
    """Each group is a kind of resource, then its verbs."""
    return frozenset(f"{g.split()[0]}.{verb}" for g in groups for verb in g.split()[1:])


_NODE = _named("tpu.nodes create delete get", "tpu.operations get")
_INSTANCE = _named(
    "compute.instances create delete get getGuestAttributes",
    "compute.instances setLabels setMetadata setServiceAccount setTags",
    "compute.disks create setLabels use useReadOnly",
    "compute.subnetworks use useExternalIp",
    "compute.zoneOperations get",
)
_GROUP = _INSTANCE | _named(
    "compute.instanceTemplates create delete get useReadOnly",
    "compute.resourcePolicies create delete get use",
    "compute.instanceGroupManagers create delete get list",
    "compute.instanceGroups create delete",
    "compute.networks get",
    "compute.subnetworks get",
    "compute.regionOperations get",
    "compute.globalOperations get",
)
# Queued resources have no permissions of their own.
_ALL: Mapping[Provisioner, frozenset[str]] = {
    "node": _NODE,
    "queued": _NODE,
    "instance": _INSTANCE,
    "group": _GROUP,
}
_KINDS: Mapping[Provisioner, tuple[str, ...]] = {
    "node": ("tpu.nodes",),
    "queued": ("tpu.nodes",),
    "instance": ("compute.instances",),
    "group": (
        "compute.instanceTemplates",
        "compute.resourcePolicies",
        "compute.instanceGroupManagers",
    ),
}

_TO_LIST_NODES = _named("tpu.nodes list", "tpu.locations list")
_TO_LIST_VMS = _named("compute.instances list")
_TO_END_CONTROLLER = _named(
    "compute.instances delete get getGuestAttributes", "compute.zoneOperations get"
)

TELEMETRY = _named("logging.logEntries create", "monitoring.timeSeries create")
"""Google's own agents use these, so that a host that fails to boot leaves a trace."""

TO_PULL_IMAGES = frozenset({PULL_PERMISSION})
"""From the project's Artifact Registry, which also serves gcr.io."""

OPTIONAL = TELEMETRY | TO_PULL_IMAGES
"""A cluster works without these."""

HOSTS_ROLE = _NODE | _TO_LIST_NODES | _TO_END_CONTROLLER | OPTIONAL
"""For slices from the Cloud TPU API. Access to the bucket is granted separately."""

COMPUTE_ROLE = (_GROUP | _TO_LIST_VMS) - HOSTS_ROLE
"""For creating VMs. Separate, because `setMetadata` alone gives root on every VM of the project."""

_TO_PLAN = (
    _TO_LIST_NODES
    | _TO_LIST_VMS
    | _named(
        "tpu.acceleratortypes list",
        "compute.zones list",
        "storage.buckets create list",
    )
)


def required_to(verb: str, provisioners: Iterable[Provisioner]) -> frozenset[str]:
    """Only those without which it is certain to fail."""
    return frozenset(
        f"{kind}.{verb}" for provisioner in provisioners for kind in _KINDS[provisioner]
    )


def for_caller(provisioners: Iterable[Provisioner]) -> frozenset[str]:
    return _TO_PLAN.union(*(_ALL[provisioner] for provisioner in provisioners))


def roles_with(permissions: Iterable[str]) -> list[str]:
    apis = {permission.partition(".")[0] for permission in permissions}
    return sorted(role for api, role in ADMIN_ROLES.items() if api in apis)


def describe(permissions: Iterable[str]) -> str:
    """A list for people. A long one is cut, and starts with those that create or delete."""
    main = required_to("create", _KINDS) | required_to("delete", _KINDS)
    *first, last = names = sorted(permissions, key=lambda name: (name not in main, name))
    if len(names) > 4:
        return first_few(names, 4)
    return f"{', '.join(first)} and {last}" if first else last
