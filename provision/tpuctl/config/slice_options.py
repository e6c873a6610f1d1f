"""The options that describe the TPU slice, and the combinations that Google would refuse."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tpuctl.catalog import topology as shapes
from tpuctl.catalog.sizes import FLEX_START_ZONES, Size, size_named
from tpuctl.config.options.parsers import DiskOption
from tpuctl.errors import BadInput
from tpuctl.protocol.machine_spec import Capacity
from tpuctl.protocol.runs.records import Framework

MAX_RUN_SECONDS = 7 * 86400.0
MIN_RUN_SECONDS = 600.0

Api = Literal["tpu", "compute"]


@dataclass(frozen=True)
class SliceOptions:
    """None means not given, which matters when there is a live cluster to compare with."""

    size: Size | None = None
    capacity: Capacity | None = None
    reservation: str | None = None
    api: Api | None = None
    queue: bool = False
    wait: float | None = None
    run_seconds: float | None = None
    runtime: str | None = None
    disks: tuple[DiskOption, ...] = ()
    paid: bool = False
    framework: Framework | None = None
    count: int | None = None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "SliceOptions":
        name, topology = values.get("size"), values.get("topology")
        options = cls(
            size=shapes.sized(name, topology) if topology else size_named(name) if name else None,
            capacity=_capacity(values),
            reservation=values.get("reservation"),
            api=values.get("api"),
            queue="queue" in values,
            wait=values.get("wait"),
            run_seconds=values.get("max_run_duration"),
            runtime=values.get("runtime_version"),
            disks=values.get("data_disk", ()),
            paid="paid" in values,
            framework=values.get("framework"),
            count=values.get("slices"),
        )
        if options.size:
            options._check(options.size)
        return options

    def api_for(self, size: Size) -> Api:
        return self.api or ("compute" if size.api == "compute" else "tpu")

    def queues(self, size: Size) -> bool:
        """Whether it goes through Google's queue, as flex-start and named reservations must."""
        named = bool(self.reservation) and self.api_for(size) == "tpu"
        return self.queue or self.capacity == "flex-start" or named

    def _check(self, size: Size) -> None:
        api, flex = self.api_for(size), self.capacity == "flex-start"
        compute, run = api == "compute", self.run_seconds
        for wrong, cause, remedy in (
            (
                compute and size.generation not in shapes.COMPUTE_GENERATIONS,
                "Compute Engine has only v5p, v6e and TPU7x.",
                "Leave out --api compute.",
            ),
            (
                not compute and size.api == "compute",
                "TPU7x is available only through Compute Engine.",
                "Leave out --api tpu.",
            ),
            (
                flex and size.generation not in FLEX_START_ZONES,
                "Flex-start is for v5e, v5p, v6e and TPU7x.",
                "Use --spot, or --queue, instead.",
            ),
            (
                self.capacity == "preemptible" and (compute or self.queue),
                f"{'Compute TPUs' if compute else 'Queued resources'} cannot be --preemptible.",
                "Use --spot, which costs the same and has no 24-hour limit.",
            ),
            (
                compute and self.capacity == "reserved" and not self.reservation,
                "Compute Engine takes a reservation only by name.",
                "Use --reservation NAME.",
            ),
            (
                compute and self.queue and size.hosts == 1 and not flex,
                "Compute Engine queues a single host only with flex-start.",
                "Use --wait 6h, which keeps trying, or --flex-start.",
            ),
            (
                run and not flex,
                "--max-run-duration applies only to a flex-start TPU.",
                "Add --flex-start, or use --ttl, which works with every capacity type.",
            ),
            (
                run and not MIN_RUN_SECONDS <= run <= MAX_RUN_SECONDS,
                "A flex-start TPU can be kept for ten minutes to seven days.",
                "Give a --max-run-duration between 10m and 7d.",
            ),
            (
                compute and re.match("tpu-|v2-alpha", self.runtime or ""),
                f"{self.runtime} is a runtime of the Cloud TPU API, and this is Compute Engine.",
                "Give --runtime-version an image family or an image's path, or leave it out.",
            ),
            (
                size.hosts > 1 and any(disk.read_only is False for disk in self.disks),
                f"Its {size.hosts} hosts can share a disk only for reading.",
                "Give the --data-disk mode=read-only.",
            ),
        ):
            if wrong:
                problem = f"Cannot create a {size.name} with these options."
                raise BadInput(problem, cause=cause, remedy=remedy)


def _capacity(values: Mapping[str, Any]) -> Capacity | None:
    requested: dict[Capacity, bool] = {
        "on-demand": "on_demand" in values,
        "spot": "spot" in values,
        # They cost the same, and spot has no 24-hour limit.
        "preemptible": "preemptible" in values and "spot" not in values,
        "reserved": "reserved" in values or "reservation" in values,
        "flex-start": "flex_start" in values,
    }
    types = [capacity for capacity, wanted in requested.items() if wanted]
    if len(types) > 1:
        raise BadInput(
            f"--{' and --'.join(types)} cannot be used together.",
            cause="A TPU has one capacity type.",
            remedy="Keep one of them.",
        )
    return types[0] if types else None
