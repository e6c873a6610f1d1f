"""The options that say which slice is wanted, and how it is to be got."""

import re
from dataclasses import dataclass
from typing import Literal

from tpuctl.cluster import shapes
from tpuctl.cluster.catalogue import FLEX_START_ZONES, Size, size_named
from tpuctl.cluster.frameworks import framework_named
from tpuctl.cluster.given import Given
from tpuctl.errors import BadInput
from tpuctl.protocol.cluster import Capacity
from tpuctl.protocol.runs import Framework

QUEUE_SECONDS = 6 * 3600.0
"""How long a request stays in Google's queue when --wait does not say."""
MOST_RUN_SECONDS = 7 * 86400.0
LEAST_RUN_SECONDS = 600.0

Api = Literal["tpu", "compute"]

_DISK = re.compile(
    r"(?:.*?projects/(?P<project>[^/]+)/)?(?:zones/(?P<zone>[^/]+)/disks/)?(?P<name>[a-z][-a-z0-9]*)"
)
_MODES = {"read-only": True, "ro": True, "read-write": False, "rw": False}


@dataclass(frozen=True)
class DiskOption:
    name: str
    zone: str | None
    project: str | None
    read_only: bool | None


@dataclass(frozen=True)
class SliceOptions:
    """None means not given, which matters when there is a live cluster to compare with."""

    size: Size | None = None
    topology: str | None = None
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

    @classmethod
    def parse(cls, given: Given) -> "SliceOptions":
        name, topology = given.text("size"), (given.text("topology") or "").lower() or None
        options = cls(
            size=shapes.sized(name, topology) if topology else size_named(name) if name else None,
            topology=topology,
            capacity=_capacity(given),
            reservation=_reservation(given.text("reservation")),
            api=api_named(given.text("api")),
            queue=given.flag("queue"),
            wait=given.seconds("wait"),
            run_seconds=given.seconds("max_run_duration"),
            runtime=given.text("runtime_version"),
            disks=tuple(map(_disk, given.each("data_disk"))),
            paid=given.flag("paid"),
            framework=framework_named(given.text("framework")),
        )
        if options.size:
            options._check(options.size)
        return options

    def api_for(self, size: Size) -> Api:
        return self.api or ("compute" if size.api == "compute" else "tpu")

    def queues(self, size: Size) -> bool:
        """Whether the request waits with Google. The TPU API takes some kinds in no other way."""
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
                "TPU7x comes only from Compute Engine.",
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
                "--max-run-duration is the length of a flex-start slice.",
                "Add --flex-start, or use --ttl, which works with every kind.",
            ),
            (
                run and not LEAST_RUN_SECONDS <= run <= MOST_RUN_SECONDS,
                "Google lends a flex-start slice for ten minutes to seven days.",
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
                problem = f"A {size.name} cannot be had with these options."
                raise BadInput(problem, cause=cause, remedy=remedy)


def _capacity(given: Given) -> Capacity | None:
    spot = given.flag("spot")
    asked: dict[Capacity, bool] = {
        "on-demand": given.flag("on_demand"),
        "spot": spot,
        # They cost the same, and spot has no 24-hour limit.
        "preemptible": given.flag("preemptible") and not spot,
        "reserved": given.flag("reserved") or bool(given.text("reservation")),
        "flex-start": given.flag("flex_start"),
    }
    kinds = [kind for kind, wanted in asked.items() if wanted]
    if len(kinds) > 1:
        raise BadInput(
            f"--{' and --'.join(kinds)} do not go together.",
            cause="A slice is of one kind of capacity.",
            remedy="Keep one of them.",
        )
    return kinds[0] if kinds else None


def _reservation(text: str | None) -> str | None:
    if text and not re.fullmatch(r"(projects/[\w.:/-]+/reservations/)?[a-zA-Z0-9][-\w]*", text):
        raise BadInput(
            f"--reservation cannot be {text!r}.",
            cause="It takes a reservation's name, or the path of a shared one.",
            remedy="`gcloud compute reservations list` shows them.",
        )
    return text


def api_named(text: str | None) -> Api | None:
    match text and text.lower():
        case None | "":
            return None
        case "tpu":
            return "tpu"
        case "compute":
            return "compute"
    raise BadInput(
        f"--api cannot be {text!r}.",
        cause="It picks the Cloud TPU API or Compute Engine.",
        remedy="Give tpu or compute.",
    )


def _disk(text: str) -> DiskOption:
    """NAME, or source=PATH,mode=read-only as gcloud takes it."""
    items = [item.strip() for item in text.split(",")]
    fields = {key or "source": value for key, _, value in (i.rpartition("=") for i in items)}
    match, mode = _DISK.fullmatch(fields.get("source", "")), fields.get("mode", "").lower()
    whole = len(fields) == len(items) and fields.keys() <= {"source", "mode"}
    if not (match and whole and (not mode or mode in _MODES)):
        raise BadInput(
            f"--data-disk cannot be {text!r}.",
            cause="It takes one disk's name or path, and its mode.",
            remedy="Write it like my-disk, or source=my-disk,mode=read-only. Repeat it for more.",
        )
    return DiskOption(match["name"], match["zone"], match["project"], _MODES.get(mode))
