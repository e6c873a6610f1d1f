"""The options that say which slice is wanted, and how it is to be got."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import urlsplit

from tpuctl.catalog import topology as shapes
from tpuctl.catalog.runtimes import framework_named
from tpuctl.catalog.sizes import FLEX_START_ZONES, Size, size_named
from tpuctl.config.sources import Given
from tpuctl.errors import BadInput, PermissionDenied
from tpuctl.protocol.cluster import Capacity, ClusterRecord, Limits, MachineSettings
from tpuctl.protocol.runs.records import Framework
from tpuctl.units import parse_duration

QUEUE_SECONDS = 6 * 3600.0
"""How long a request stays in Google's queue when --wait does not say."""
MAX_RUN_SECONDS = 7 * 86400.0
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
                run and not LEAST_RUN_SECONDS <= run <= MAX_RUN_SECONDS,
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
                problem = f"A {size.name} is unavailable with these options."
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


_MAX_LABELS = 61
"""Google's 64, less our own."""
_METADATA_BYTES = 256 * 1024
_TAKEN_METADATA = {
    "startup-script": "Put the commands in a job's `setup`.",
    "startup-script-url": "Put the commands in a job's `setup`.",
    "enable-guest-attributes": "Leave it out: tpuctl turns it on.",
}


@dataclass(frozen=True)
class MachineOptions:
    network: str | None = None
    subnetwork: str | None = None
    service_account: str | None = None
    controller_type: str | None = None
    settings: MachineSettings = field(default_factory=MachineSettings)
    """But for the network, which has to be looked up."""

    @classmethod
    def parse(cls, given: Given) -> "MachineOptions":
        settings = MachineSettings(
            internal_ips=given.flag("internal_ips"),
            pip_index_url=_index(given.text("pip_index_url") or ""),
            secure_boot=given.flag("shielded_secure_boot"),
            labels=_labels(given.pairs("labels")),
            tags=_tags(given.words("tags")),
            metadata=_metadata(given.pairs("metadata")),
        )
        network, subnetwork = given.text("network"), given.text("subnetwork")
        account, controller = given.text("service_account"), given.text("machine_type")
        if controller and not re.fullmatch(r"[a-z][-a-z0-9]*", controller):
            raise BadInput(
                f"--machine-type cannot be {controller!r}.",
                cause="It takes the name of the controller VM's type.",
                remedy="Write it like e2-medium.",
            )
        return cls(network, subnetwork, account, controller, settings)

    @property
    def region(self) -> str | None:
        """The one that the subnetwork's path ties the cluster to."""
        match = re.search(r"regions/([^/]+)/subnetworks/", self.subnetwork or "")
        return match[1] if match else None


def _index(url: str) -> str:
    if not url:
        return ""
    if not re.fullmatch(r"https?://[\w.@:%-]+(/[!-~]*)?", url):
        raise BadInput(
            "--pip-index-url is not the address of a package index.",
            cause="It takes an http or https URL.",
            remedy="Write it like https://REGION-python.pkg.dev/PROJECT/REPOSITORY/simple/.",
        )
    if "@" in urlsplit(url).netloc:
        raise BadInput(
            "--pip-index-url cannot hold a name and password.",
            cause="It goes into the machines' metadata, which anyone in the project can read.",
            remedy="Use an index that needs none, or Artifact Registry, which the hosts' own "
            "account logs in to.",
        )
    return url


def _labels(labels: dict[str, str]) -> dict[str, str]:
    def fits(text: str) -> bool:
        return bool(re.fullmatch(r"[\w-]{0,63}", text)) and text == text.lower()

    for key, value in labels.items():
        if key.startswith("tpuctl-"):
            raise BadInput(
                f"The label {key} cannot be set.",
                cause="tpuctl knows its own machines by the labels that start with tpuctl-.",
                remedy="Pick another key.",
            )
        if not (key[:1].isalpha() and fits(key) and fits(value)) or len(labels) > _MAX_LABELS:
            raise BadInput(
                f"{key}={value} cannot be a label.",
                cause="A key or value has up to 63 lower-case letters, digits, - and _; a key "
                f"starts with a letter; and there is room for {_MAX_LABELS} labels.",
                remedy="Write them like --labels team=vision,paper=icml-27.",
            )
    return labels


def _tags(tags: tuple[str, ...]) -> tuple[str, ...]:
    for tag in tags:
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", tag):
            raise BadInput(
                f"{tag!r} cannot be a network tag.",
                cause="A tag has up to 63 lower-case letters, digits and dashes.",
                remedy="Write them like --tags allow-ssh,ml.",
            )
    return tuple(sorted(tags))


def _metadata(metadata: dict[str, str]) -> dict[str, str]:
    for key in metadata:
        if key.startswith("tpuctl-") or key in _TAKEN_METADATA:
            raise BadInput(
                f"The metadata key {key} cannot be set.",
                cause="tpuctl starts its agent with it.",
                remedy=_TAKEN_METADATA.get(key, "Pick another key."),
            )
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", key):
            raise BadInput(
                f"{key!r} cannot be a metadata key.",
                cause="A key has up to 128 letters, digits, - and _.",
                remedy="Write it like --metadata enable-oslogin=TRUE.",
            )
    if sum(len(f"{key}{value}".encode()) for key, value in metadata.items()) > _METADATA_BYTES:
        raise BadInput(
            "--metadata is too large.",
            cause="Google allows 512 KiB, and tpuctl keeps half of that for its agent.",
            remedy="Ship large files with the job.",
        )
    return metadata


DEFAULT_IDLE = 3600.0
OFF = math.inf

LimitValue = str | float | None


@dataclass(frozen=True)
class LimitChange:
    """None leaves a limit as it is, and OFF removes it."""

    idle: float | None = None
    ttl: float | None = None
    budget: float | None = None
    grant_ends_at: float | None = None

    @classmethod
    def parse(cls, idle: LimitValue, ttl: LimitValue, budget: LimitValue) -> "LimitChange":
        def length(value: LimitValue, option: str) -> float | None:
            return None if value is None else OFF if _off(value) else parse_duration(value, option)

        return cls(length(idle, "--idle"), length(ttl, "--ttl"), _money(budget))

    @property
    def sets_any(self) -> bool:
        return any(value not in (None, OFF) for value in (self.idle, self.ttl, self.budget))

    def unless_same(self, limits: Limits) -> "LimitChange":
        """Without what is already so, since repeating `up --ttl 2h` must not move the end."""
        pairs = (
            (self.idle, limits.idle),
            (self.ttl, limits.ttl),
            (self.budget, limits.budget),
            (self.grant_ends_at, limits.grant_ends_at),
        )
        return LimitChange(*(None if new == (old or OFF) else new for new, old in pairs))

    def applied(self, limits: Limits, now: float) -> Limits:
        if self == LimitChange():
            return limits
        if self.idle is not None:
            limits = replace(limits, idle=_finite(self.idle))
        if self.ttl is not None:
            limits = replace(limits, ttl=_finite(self.ttl), ends_at=_finite(now + self.ttl))
        if self.budget is not None:
            limits = replace(limits, budget=_finite(self.budget))
        if self.grant_ends_at is not None:
            limits = replace(limits, grant_ends_at=_finite(self.grant_ends_at))
        return replace(limits, renewed_at=now, revision=limits.revision + 1)


def powerless(record: ClusterRecord) -> PermissionDenied:
    return PermissionDenied(
        "The limit could not be kept.",
        cause=f"The hosts' account, {record.service_account}, may not delete them.",
        remedy="Run `tpuctl doctor --fix`, which makes an account that may; or go without limits "
        "(--idle off) and run `tpuctl down` yourself.",
    )


def _off(value: LimitValue) -> bool:
    return value is False or str(value).strip().lower() in ("off", "none", "never")


def _finite(value: float) -> float | None:
    return None if value == OFF else value


def _money(value: LimitValue) -> float | None:
    if value is None or _off(value):
        return None if value is None else OFF
    try:
        amount = float(str(value).strip().removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 < amount < math.inf:
        raise BadInput(
            f"--budget cannot be {value!r}.",
            cause="It takes US dollars, above zero, or off.",
            remedy="Write it like 50 or 12.50. A shell would swallow a $ sign.",
        )
    return amount
