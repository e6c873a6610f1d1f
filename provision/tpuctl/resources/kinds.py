"""The kinds of Google Cloud resource that make up a TPU or a VM, and what their states mean."""

from collections.abc import Callable, Mapping
from typing import Literal, Protocol

from tpuctl.cloud.client import Cloud
from tpuctl.cloud.models import FAILING, CreateRequest, Machine
from tpuctl.protocol.cluster import ResourceRecord
from tpuctl.protocol.machine_spec import Provisioner

ResourceKind = Literal["node", "queued", "instance", "template", "policy", "group"]
Phase = Literal["prepared", "waiting", "creating", "ready", "busy", "lost", "deleting"]
"""An object that only leads to another is "prepared"; one in Google's queue is "waiting"."""

STAGES: Mapping[Provisioner, tuple[ResourceKind, ...]] = {
    "node": ("node",),
    "queued": ("queued",),
    "instance": ("instance",),
    "group": ("template", "policy", "group"),
    "adopted": (),
}
"""Created forwards, and deleted backwards. Google makes a queued resource's node.

An adopted TPU has no kind, and so nothing to create or delete it with.
"""

# Any other state, known or not, is "busy": a reason to wait, never to delete.
_PHASES: Mapping[ResourceKind, Mapping[str, Phase]] = {
    "node": {
        "CREATING": "creating",
        "READY": "ready",
        "PREEMPTED": "lost",
        "TERMINATED": "lost",
        "DELETING": "deleting",
    },
    "queued": {
        **dict.fromkeys(("CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES"), "waiting"),
        **dict.fromkeys(("FAILED", "SUSPENDING", "SUSPENDED"), "lost"),
        "PROVISIONING": "creating",
        "DELETING": "deleting",
    },
    "instance": {
        "PENDING": "waiting",
        "PROVISIONING": "creating",
        "STAGING": "creating",
        "RUNNING": "ready",
        "TERMINATED": "lost",
    },
    "template": {"READY": "prepared"},
    "policy": {"CREATING": "creating", "READY": "prepared", "DELETING": "deleting"},
    "group": {
        "PENDING": "waiting",
        "ACTIVATING": "creating",
        "ACTIVE": "ready",
        FAILING: "lost",
        "FAILED": "lost",
        "TERMINATED": "lost",
        "DELETING": "deleting",
    },
}


class ResourceApi(Protocol):
    def get(self, zone: str, name: str) -> Machine | None: ...
    def creation(self, spec: CreateRequest) -> Callable[[], str]: ...
    def delete(self, zone: str, name: str) -> str | None: ...


def kinds_of(resource: ResourceRecord) -> tuple[ResourceKind, ...]:
    """All that may exist of it, in the order of deletion."""
    made = tuple(reversed(STAGES[resource.provisioner][: resource.stage + 1]))
    return (*made, "node") if resource.provisioner == "queued" else made


def phase_of(kind: ResourceKind, state: str) -> Phase:
    return _PHASES[kind].get(state, "busy")


def api_of(cloud: Cloud, kind: ResourceKind) -> ResourceApi:
    match kind:
        case "node":
            return cloud.tpu
        case "queued":
            return cloud.queue
        case "instance":
            return cloud.compute
        case "template":
            return cloud.groups.templates
        case "policy":
            return cloud.groups.policies
        case "group":
            return cloud.groups
