"""Builds the `MachineSpec` of the TPU and of the controller VM from the options."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

from tpuctl import errors
from tpuctl.catalog import prices, runtimes, topology
from tpuctl.cluster.up import pricing, stored_options
from tpuctl.cluster.up.zones import controller_zones, no_such_zone
from tpuctl.config.options.value_types import OFF
from tpuctl.config.precedence import stored_fields
from tpuctl.config.resolved_options import UpOptions
from tpuctl.config.slice_options import MAX_RUN_SECONDS, MIN_RUN_SECONDS
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.session import Session

CONTROLLER_MACHINE = "e2-small"
CONTROLLER_IMAGE = "projects/debian-cloud/global/images/family/debian-13"
_CONTROLLER_GIGABYTES = 2
_QUEUE_SECONDS = 6 * 3600.0
_RESERVED_SECONDS = 600.0


def of_slice(session: Session, options: UpOptions, zones: Sequence[str]) -> MachineSpec:
    size, tpu = pricing.required_size(options), options.slice
    first, *rest = (pricing.rate(options, zone) for zone in zones)
    api = tpu.api_for(size)
    needs_list = api == "tpu" and (tpu.runtime or tpu.framework == "tensorflow")
    listed = _runtimes(session, zones[0]) if needs_list else set()
    runtime = tpu.runtime or runtimes.runtime_for(tpu.framework, size, api, listed)
    run_seconds = max(MIN_RUN_SECONDS, min(options.limits.ttl or OFF, MAX_RUN_SECONDS))
    spec = MachineSpec(
        "tpu",
        size.name,
        runtime or size.runtime,
        size.hosts,
        tuple(zones),
        first.hourly,
        capacity=tpu.capacity or "on-demand",
        price_note=first.note,
        boot_timeout=options.boot_timeout,
        api=api,
        queue=tpu.queues(size),
        run_seconds=run_seconds if tpu.capacity == "flex-start" else 0.0,
        rates=tuple(r for r in rest if (r.hourly, r.note) != (first.hourly, first.note)),
        wait=tpu.wait or _default_wait(options),
        detached=options.detach,
    )
    runtimes.require_fit(tpu.framework, spec)
    if api == "compute":
        spec = replace(
            spec,
            image=topology.image(size, None),
            host_type=topology.host_type(size),
            topology=topology.default_topology(size),
        )
    elif runtime:
        _require_runtime(runtime, listed, zones[0])
    return replace(spec, **stored_fields(stored_options.requested(options, size, api), "spec"))


def of_controller(
    session: Session, options: UpOptions, region: str, tpu: MachineSpec | None
) -> MachineSpec:
    everywhere = session.cloud.compute.zones()
    for zone in set() if tpu else set(options.zones) - set(everywhere):
        raise no_such_zone(zone)
    zones = controller_zones(everywhere, region, tpu.zones if tpu else options.zones)
    machine = options.machines.controller_type or CONTROLLER_MACHINE
    price = prices.CONTROLLER if machine == CONTROLLER_MACHINE else priced(session, machine, zones)
    spec = MachineSpec("vm", machine, CONTROLLER_IMAGE, 1, zones, price.hourly)
    return replace(spec, price_note=price.note, boot_timeout=options.boot_timeout)


def _default_wait(options: UpOptions) -> float:
    tpu = options.slice
    if tpu.queue or tpu.capacity == "flex-start":
        return _QUEUE_SECONDS
    # A reservation goes through the queue too, but either has room at once or is mistyped.
    return _RESERVED_SECONDS if tpu.queues(pricing.required_size(options)) else 0.0


def priced(session: Session, machine: str, zones: Sequence[str]) -> prices.Price:
    lookups = (session.cloud.compute.machine_type(zone, machine) for zone in zones)
    found = next(filter(None, lookups), None)
    if found is None:
        cause = f"There is no such machine type in {' or '.join(zones)}."
    elif found.arm or prices.is_tpu_host(machine):
        cause = "The controller needs an ordinary x86 machine type. --size chooses the TPU hosts."
    elif found.gigabytes < _CONTROLLER_GIGABYTES:
        cause = f"It has {found.gigabytes:g} GB of memory, and {_CONTROLLER_GIGABYTES} are needed."
    else:
        return prices.controller_price(machine, found.cpus, found.gigabytes)
    raise errors.BadInput(
        f"The controller VM cannot be a {machine}.",
        cause=cause,
        remedy=f"Leave out --machine-type to get an {CONTROLLER_MACHINE}.",
    )


def _runtimes(session: Session, zone: str) -> set[str]:
    try:
        return session.cloud.tpu.runtimes(zone)
    except (errors.PermissionDenied, errors.Unavailable):
        # A wrong runtime then fails when the TPU is created.
        return set()


def _require_runtime(runtime: str, known: set[str], zone: str) -> None:
    if known and runtime not in known:
        close = difflib.get_close_matches(runtime, known, n=3)
        raise errors.BadInput(
            f"There is no runtime version {runtime!r} in {zone}.",
            cause=f"The nearest are {', '.join(close)}." if close else "Google does not list it.",
            remedy=f"`gcloud compute tpus tpu-vm versions list --zone {zone}` lists them.",
        )
