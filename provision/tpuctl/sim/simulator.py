"""One Google Cloud project in memory, and the handles by which tests and people disturb it."""

import copy
import fnmatch
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import TypeVar

from tpuctl.sim.call import Caller, Json, last_segment
from tpuctl.sim.compute.catalogue import Catalogue
from tpuctl.sim.compute.instance import Instance
from tpuctl.sim.compute.instances import Instances
from tpuctl.sim.faults import Fault
from tpuctl.sim.front.discovery import VERSIONS
from tpuctl.sim.front.gateway import Gateway
from tpuctl.sim.geography import ZONES, region_of
from tpuctl.sim.guest import Hosts
from tpuctl.sim.iam import CLOUD_PLATFORM, DEFAULT_SERVICE_ACCOUNT, Iam
from tpuctl.sim.machines import Fleet, Machine
from tpuctl.sim.quotas import COMPUTE_METRICS
from tpuctl.sim.standing import Standing
from tpuctl.sim.storage.buckets import Buckets
from tpuctl.sim.storage.objects import Objects
from tpuctl.sim.storage.policies import Policies
from tpuctl.sim.storage.store import Store
from tpuctl.sim.storage.uploads import Uploads
from tpuctl.sim.tpu import locations
from tpuctl.sim.tpu.catalogue import SIZES
from tpuctl.sim.tpu.node import Node
from tpuctl.sim.tpu.nodes import Nodes
from tpuctl.sim.wire import Request, Response
from tpuctl.sim.world import GOOGLE, PROJECT, PROJECT_NUMBER, Mutation, World

__all__ = ["Mutation", "Simulator"]

_Resource = TypeVar("_Resource")


class Simulator:
    """Has no thread and never sleeps: time passes only as `clock` says.

    Nodes and instances are named in short or in full. An unknown name raises LookupError, and
    any other bad argument ValueError.
    """

    project = PROJECT
    project_number = PROJECT_NUMBER
    default_service_account = DEFAULT_SERVICE_ACCOUNT
    user = "you@example.com"

    def __init__(
        self,
        *,
        hosts: Hosts | None = None,
        clock: Callable[[], float] = time.time,
        latencies: Mapping[str, float] | None = None,
        seed: int | None = None,
    ) -> None:
        self._world = world = World(clock, latencies or {}, seed)
        self._iam = Iam(world)
        self._fleet = Fleet(world, self._iam, hosts)
        self._nodes = Nodes(self._fleet)
        self._instances = Instances(self._fleet)
        self._store = store = Store(world, self._iam)
        self._standing = standing = Standing(world, self._instances.disks.by_name)
        apis = {
            "tpu": locations.handlers(world) | self._nodes.handlers() | standing.tpu_handlers(),
            "compute": Catalogue(world).handlers()
            | self._instances.handlers()
            | standing.compute_handlers(),
            "storage": Buckets(store).handlers()
            | Policies(store).handlers()
            | Objects(store).handlers()
            | Uploads(store).handlers(),
        }
        self._gateway = Gateway(world, self._iam, apis)
        self.latencies: MutableMapping[str, float] = world.latencies
        self.calls: Counter[str] = self._gateway.calls
        self.token = self.add_user(self.user, ["roles/owner"])

    # Running

    def handle(self, request: Request) -> Response:
        """Answer as Google would, or raise NoReply."""
        with self._world.present():
            return self._gateway.handle(request)

    def tick(self) -> None:
        """Do what is due, then boot and halt the guests that it concerns."""
        with self._world.present():
            pass
        self._fleet.carry_out()

    def close(self) -> None:
        self._fleet.close()

    @property
    def base_url(self) -> str:
        return self._world.base_url

    @base_url.setter
    def base_url(self, url: str) -> None:
        self._world.base_url = url.rstrip("/")

    def environment(self) -> dict[str, str]:
        """The variables under which tpuctl and gcloud talk to this simulator and nothing else."""
        return self._world.endpoints() | {
            "CLOUDSDK_AUTH_ACCESS_TOKEN": self.token,
            "CLOUDSDK_CORE_PROJECT": self.project,
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
            "NO_GCE_CHECK": "true",
            "TPUCTL_REHEARSAL": "1",
        }

    # Looking

    @property
    def history(self) -> list[Mutation]:
        with self._world.present():
            return list(self._world.history)

    def state(self) -> Json:
        with self._world.present():
            buckets = sorted(self._store.buckets.items())
            state = {
                "nodes": [node.body() for node in self._nodes.by_name.values()],
                "instances": [instance.body() for instance in self._instances.by_name.values()],
                "disks": list(self._instances.disks.by_name.values()),
                "buckets": [bucket.body for _, bucket in buckets],
                "objects": {name: sorted(bucket.objects) for name, bucket in buckets},
            }
            return copy.deepcopy(state)

    def read_object(self, bucket: str, name: str) -> bytes:
        with self._world.present():
            return self._store.buckets[bucket].objects[name].data

    # Disturbing

    def inject(self, fault: Fault) -> Fault:
        if not fnmatch.filter(self._gateway.call_names(), fault.call):
            raise ValueError(f"No simulated call matches {fault.call!r}.")
        _check_zone(fault.zone)
        with self._world.present():
            self._world.faults.add(fault)
        return fault

    def clear_faults(self) -> None:
        with self._world.present():
            self._world.faults.clear()

    def preempt(
        self, node_name: str, *, notice: float = 0, stagger: float = 0.2, state: str = "PREEMPTED"
    ) -> None:
        """Take a node's hosts away one by one. Only after the last does the API show `state`."""
        if min(notice, stagger) < 0:
            raise ValueError("A preemption's notice and stagger cannot be negative.")
        with self._disturbance():
            node = _named(self._nodes.by_name, node_name, "node")
            node.preempt(notice=notice, stagger=stagger, state=state)

    def vanish(self, name: str) -> None:
        """Remove a node or an instance at once, as if somebody had deleted it by hand."""
        with self._disturbance():
            self._resource(name).vanish()

    def reboot(self, resource_name: str, worker: int = 0) -> None:
        with self._disturbance():
            self._fleet.start([self._halt(resource_name, worker, "sim.reboot", "rebooted")])

    def power_off(self, resource_name: str, worker: int = 0) -> None:
        """Halt one machine, while the API goes on showing it healthy."""
        with self._disturbance():
            self._halt(resource_name, worker, "sim.power_off", "powered off")

    # Setting up the project

    def add_user(self, email: str, roles: Iterable[str]) -> str:
        """Give a principal these roles on the project, and return a token that never expires."""
        with self._world.present():
            self._iam.set_roles(email, roles)
            return self._iam.issue(Caller(email, frozenset({CLOUD_PLATFORM})))

    def set_roles(self, member_email: str, roles: Iterable[str]) -> None:
        """Replace a principal's roles on the project. A service account is created if need be."""
        with self._world.present():
            self._iam.set_roles(member_email, roles)

    def set_quota(
        self, what: str, limit: int, *, zone: str | None = None, spot: bool | None = None
    ) -> None:
        """Limit `CPUS`, `IN_USE_ADDRESSES`, or the TPU quota that a size such as `v2-8` draws on.

        Without `zone` it holds in every zone, and without `spot` for both kinds of capacity.
        """
        _check_zone(zone)
        if what in COMPUTE_METRICS:
            metrics, place = [what], zone and region_of(zone)
        elif what in SIZES:
            kinds = (False, True) if spot is None else (spot,)
            metrics, place = [SIZES[what].metric(spot=kind) for kind in kinds], zone
        else:
            raise ValueError(f"{what!r} is not a TPU size, {' or '.join(COMPUTE_METRICS)}.")
        with self._world.present():
            for metric in metrics:
                self._world.quotas.set(metric, place, limit)

    def disable_service(self, service: str) -> None:
        if service not in [f"{api}.googleapis.com" for api in VERSIONS]:
            raise ValueError(f"{service} is not simulated.")
        self._world.disabled_services.add(service)

    def disable_billing(self) -> None:
        self._world.billing = False

    def add_foreign_bucket(self, name: str) -> None:
        """Let another project hold this bucket name."""
        self._store.foreign.add(name)

    def add_reservation(self, zone: str, name: str, size: str, count: int = 1) -> None:
        """Set aside `count` slices of a size such as `v6e-16`, for either API."""
        _check_zone(zone)
        with self._world.present():
            self._fleet.reservations.add(zone, name, size, count)

    def add_queued_resource(self, zone: str, name: str, **fields: object) -> None:
        """`fields` are the API's own, here and in the next two, and are held to its schema."""
        with self._world.present():
            self._standing.add_queued(zone, name, fields)

    def add_instance_group(self, zone_or_region: str, name: str, **fields: object) -> None:
        with self._world.present():
            self._standing.add_group(zone_or_region, name, fields)

    def add_disk(self, zone_or_region: str, name: str, **fields: object) -> None:
        with self._world.present():
            self._standing.add_disk(zone_or_region, name, fields)

    @property
    def page_size(self) -> int | None:
        """A cap on the length of every list's pages."""
        return self._world.page_size

    @page_size.setter
    def page_size(self, size: int | None) -> None:
        self._world.page_size = size

    @contextmanager
    def _disturbance(self) -> Iterator[None]:
        with self._world.present():
            yield
        self.tick()

    def _resource(self, name: str) -> Node | Instance:
        both: dict[str, Node | Instance] = {**self._nodes.by_name, **self._instances.by_name}
        return _named(both, name, "node or instance")

    def _halt(self, name: str, worker: int, call: str, effect: str) -> Machine:
        resource = self._resource(name)
        if not 0 <= worker < len(resource.machines):
            raise LookupError(f"{name} has no worker {worker}.")
        if resource.creating:
            raise ValueError(f"{name} is still being created.")
        resource.machines[worker].halt()
        self._world.record(call, resource.name, GOOGLE, effect)
        return resource.machines[worker]


def _named(resources: Mapping[str, _Resource], name: str, kind: str) -> _Resource:
    found = [full for full in resources if name in (full, last_segment(full))]
    if not found:
        raise LookupError(f"There is no {kind} named {name}.")
    if len(found) > 1:
        raise LookupError(f"{name} could be {' or '.join(found)}; give the full name.")
    return resources[found[0]]


def _check_zone(zone: str | None) -> None:
    if zone is not None and zone not in ZONES:
        raise ValueError(f"The simulator has no zone {zone}.")
