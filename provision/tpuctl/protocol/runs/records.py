"""The records of a run. Each is written once, since an object allows only one write a second."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal

from tpuctl.protocol.bucket import format1
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import SliceId
from tpuctl.protocol.runs.images import Image

RunPhase = Literal["queued", "preparing", "running", "stopping", "succeeded", "failed", "cancelled"]
Framework = Literal["jax", "torch", "tensorflow"]
FRAMEWORKS: dict[str, Framework] = {
    "jax": "jax",
    "keras": "jax",
    "torch": "torch",
    "pytorch": "torch",
    "tensorflow": "tensorflow",
}
StopReason = Literal["failure", "cancel", "interruption", "stall"]
SKYPILOT_VARIABLES = {
    **dict.fromkeys(("SKYPILOT_NODE_RANK", "SKYPILOT_SETUP_NODE_RANK"), "{rank}"),
    **dict.fromkeys(("SKYPILOT_NODE_IPS", "SKYPILOT_SETUP_NODE_IPS"), "{addresses}"),
    **dict.fromkeys(("SKYPILOT_NUM_GPUS_PER_NODE", "SKYPILOT_SETUP_NUM_GPUS_PER_NODE"), "0"),
    **dict.fromkeys(("SKYPILOT_TASK_ID", "SKYPILOT_TASK_IDS"), "{id}"),
    "SKYPILOT_NUM_NODES": "{hosts}",
    "SKYPILOT_INTERNAL_JOB_ID": "{number}",
    "SKYPILOT_USER": "{user}",
    "SKYPILOT_CLUSTER_INFO": "{cluster}",
}


@dataclass(frozen=True)
class Resumption:
    """The earlier run whose checkpoints a run starts from."""

    location: Location
    run: int


@dataclass(frozen=True)
class Mount:
    path: str
    """Absolute, or from the working directory."""
    url: str
    read_only: bool = False


@dataclass(frozen=True)
class Copy:
    """A file or folder that is put on each host's disk before `setup`."""

    path: str
    """Absolute, or from the working directory."""
    source: str
    """A gs:// URL, or a path among the job's code."""


@dataclass(frozen=True)
class SweepPoint:
    """What makes a run part of a sweep. Runs with the same `key` and `inputs` do the same work."""

    sweep: int
    key: str
    """A digest of its command, arguments and variables."""
    inputs: str
    """A digest of its code, data and all else that can change its result."""

    @property
    def sweep_id(self) -> str:
        return f"sweep-{self.sweep}"


@dataclass(frozen=True)
class GitCommit:
    commit: str
    dirty: bool
    """A tracked file was changed, or an untracked one was uploaded."""


@dataclass(frozen=True)
class RunSummary:
    """The part of a request that its metadata repeats, so that one listing describes many runs."""

    number: int
    id: str
    name: str
    cluster_id: str
    submitted_at: float
    _: KW_ONLY
    submitted_by: str = ""
    """An account. Format 1 has none, which means the cluster's owner."""
    hourly: float = 0.0
    """The price of its slices when the run was queued."""
    price_note: str = ""
    spot_discount: float = 0.0
    """How much more an hour they would have cost on demand. Zero if that is not known."""
    worker: int | None = None
    """The one host of a pod that runs it, as rank 0. None is every host."""
    down: bool = False
    """End the cluster when this run has ended and no other is queued."""
    sweep: SweepPoint | None = None
    run_name: str = ""
    """The user's name for this run. `name` is the job's."""
    git: GitCommit | None = None
    arguments: tuple[str, ...] = ()
    params: dict[str, str] = field(default_factory=dict)
    """Its values, if it is part of a sweep."""
    abridged: bool = False
    """The metadata had no room for `arguments` and `params`, so only the request has them."""

    def worker_of(self, rank: int | None) -> int | None:
        """The number by which the user knows a host of this run."""
        return None if rank is None else rank + (self.worker or 0)


@dataclass(frozen=True)
class RunRequest(RunSummary):
    command: str
    """Bash source, with the arguments as its positional parameters. "" is the image's own."""
    image: Image | None = None
    bundle: str | None = None
    token_files: tuple[str, ...] = ()
    """The bundle's files in which the host is to replace placeholders by their tokens."""
    setup: str = ""
    setup_key: str = ""
    """Changes when the setup text does, or a file or variable that it may have read."""
    plain_setup: bool = False
    """The setup has only commands, such as pip and apt, that read nothing but what they name."""
    setup_uninstalls: bool = False
    """Repeated, an uninstall may take away the files of the package that replaced it."""
    pins: tuple[str, ...] = ()
    """The packages of which the setup asks for an exact version, as NAME==VERSION."""
    python: str = ""
    """A version, or "" for the image's own Python."""
    wheels: tuple[str, ...] = ()
    """With `interpreter`, what is staged for hosts that reach only Google's APIs."""
    interpreter: str = ""
    envs: dict[str, str] = field(default_factory=dict)
    data_url: str = ""
    keep_checkpoints: bool = True
    max_restarts: int = 0
    stall_timeout: float | None = None
    """How long it may print nothing. Zero is no limit, and None counts any activity."""
    down_delay: float = 0.0
    """How long `down` waits for another run, if this one's sweep had more to queue."""
    framework: Framework = "jax"
    secrets: dict[str, str] = field(default_factory=dict)
    """For each variable, the name of a version in Secret Manager, or a path in the bucket."""
    outputs: tuple[str, ...] = ()
    """More paths to upload: absolute, from ~, or from the working directory."""
    mounts: tuple[Mount, ...] = ()
    copies: tuple[Copy, ...] = ()
    skypilot: bool = False
    """It is a SkyPilot task: it gets SkyPilot's variables and shell, and mounts during `setup`."""
    conda: bool = False
    """It calls conda and installs none, so a shell function emulates it."""
    resumes: Resumption | None = None
    granted: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each bucket, the permissions that the hosts were given for this run, and wait for."""
    slices: int = 1
    """How many slices it takes at once, all in one zone. More than one is Multislice."""
    restore_workdir: bool = True
    ignore: tuple[str, ...] = ()
    """The rules of .tpuctlignore: "+" (ignore) or "-" (include again), then a regular expression.

    The last `re.match` decides. Paths start from the working directory; a folder's ends in "/".
    """
    packages: dict[str, str] = field(default_factory=dict)
    """For a rerun, the versions to put back after `setup`, as in `Packages`."""
    rerun_of: str = ""
    """The ID of the run that it repeats. Hosts read neither this nor the fields below."""
    data: str = ""
    """As the user gave it."""
    size: str = ""
    capacity: str = ""
    runtime: str = ""
    python_version: str = ""
    """Unlike `python`, it is set when the hosts' own Python is used."""


@dataclass(frozen=True)
class Packages:
    """What the run's first `setup` left installed on worker 0: a requirement for each name."""

    requirements: dict[str, str]
    environment: str = ""
    """The name under which the bucket may have a copy of them."""


@dataclass(frozen=True)
class Marker:
    """A record that only needs to exist: a fetch, or a change to `~/work`."""

    at: float


@dataclass(frozen=True)
class Ready(Marker):
    """A host can start the job."""

    restore_seconds: float = 0.0


@dataclass(frozen=True)
class Cancel(Marker):
    """Format 1's agents read it as a plain marker."""

    by: str = ""
    """The account that asked, if a person did."""


@dataclass(frozen=True)
class Claim:
    """The attempt that a slice tries to take next. Its `Assignment` says whether it got it."""

    run: int
    attempt: int
    earlier: tuple[int, ...] = ()
    """As in `Assignment`."""
    round: int = 0
    """For a Multislice attempt, which round of offers it joins, counted from 1.

    A round's result is written once: the assignment to open the attempt with, or one with no
    slices, which frees those that have made an offer.
    """


@dataclass(frozen=True)
class Offer:
    """A slice that waits for the others of a Multislice attempt."""

    addresses: tuple[str, ...]


@dataclass(frozen=True)
class AssignedSlice:
    slice_id: SliceId
    resource: str
    hosts: int
    first: int = 0
    """The first of its workers that take part. `hosts` counts only those."""


@dataclass(frozen=True)
class Assignment:
    """Binds an attempt to its slices, so the hosts of earlier or later ones keep out of it."""

    FORMAT: ClassVar[int] = 2

    slices: tuple[AssignedSlice, ...]
    at: float
    earlier: tuple[int, ...] = ()
    """The runs with lower numbers that had not finished. It is the index of active runs."""
    verdict: "Verdict | None" = None
    """Set, with no slices, to end a run that is waiting for slices."""

    @staticmethod
    def upgrade(fields: dict[str, Any], version: int) -> dict[str, Any]:
        return format1.upgrade_assignment(fields)

    @property
    def hosts(self) -> int:
        return sum(each.hosts for each in self.slices)

    def includes(self, resource: str) -> bool:
        return any(each.resource == resource for each in self.slices)

    def runs_on(self, resource: str, worker: int) -> bool:
        return any(e.resource == resource and 0 <= worker - e.first < e.hosts for e in self.slices)

    def rank(self, resource: str, worker: int) -> int:
        """A host's number across the slices, by which the attempt's reports and logs are stored."""
        index = [each.resource for each in self.slices].index(resource)
        return sum(each.hosts for each in self.slices[:index]) + worker - self.slices[index].first


@dataclass(frozen=True)
class Start:
    coordinator: str
    at: float
    restore_seconds: float = 0.0
    """The part of the preparation that restored files, on the host where that took longest."""


@dataclass(frozen=True)
class Stop:
    reason: StopReason
    at: float
    detail: str = ""


@dataclass(frozen=True)
class Exit:
    """How an attempt ended on one host."""

    worker: int
    """Its rank in the attempt."""
    outcome: Literal["exited", "stopped", "interrupted"]
    """By itself; because worker 0 said so; or because the host or its agent was going away."""
    code: int
    at: float
    problem: str = ""
    """Set when the failure came before or after the job's own command."""
    withheld: tuple[str, ...] = ()
    """The first few files that were left out for holding a key or a secret."""
    in_the_way: str = ""
    """A restored path of the working directory, if the job failed because that exists."""
    unsaved: tuple[str, ...] = ()
    """Files that could not be stored."""

    @property
    def failed(self) -> bool:
        return self.outcome == "exited" and self.code != 0


@dataclass(frozen=True)
class LostSlice:
    """Stands for the last report of each host of a slice that is down."""

    hosts: int
    at: float
    reason: str


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["succeeded", "failed", "cancelled", "lost"]
    at: float
    final: bool = True
    """False when another attempt follows."""
    exit_code: int = 1
    worker: int | None = None
    reason: str = ""
    progress: str = ""
    """A fingerprint of the run's checkpoints at that time."""
    saved_at: float | None = None
    """When the latest of those was written. Zero if there is none. Format 1 does not say."""
    stopped_at: float | None = None
    """When its slice stopped, if that was noticed only later."""
    unsaved: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    in_the_way: str = ""
    """As in `Exit`. The next attempt then starts with a clean working directory."""
    work_slice: SliceId = ""
    """The attempt's one slice, if its `~/work` changed while the job ran and another follows."""


@dataclass(frozen=True)
class Attempt:
    number: int
    assignment: Assignment
    start: Start | None = None
    stop: Stop | None = None
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Reports:
    """The hosts' reports on one attempt."""

    ready: frozenset[int] = frozenset()
    exits: tuple[Exit, ...] = ()
    """Sent at once, so that the other hosts can be stopped."""
    done: tuple[Exit, ...] = ()
    """Sent when the host's logs and files are in the bucket."""
    wrote_work: bool = False
    """A host's `~/work` changed while the job ran."""
    restore_seconds: float = 0.0


@dataclass(frozen=True)
class RunState:
    number: int
    attempts: tuple[Attempt, ...] = ()
    cancel: Cancel | None = None
    fetched: Marker | None = None

    @property
    def live_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and not self.attempts[-1].verdict else None

    @property
    def verdict(self) -> Verdict | None:
        """The last attempt's, if no other will follow."""
        verdict = self.attempts[-1].verdict if self.attempts else None
        return verdict if verdict and verdict.final else None

    @property
    def waiting(self) -> bool:
        """It needs a slice, for its first attempt or for another."""
        return self.phase == "queued"

    @property
    def work_slice(self) -> SliceId:
        """The slice whose `~/work` may hold the checkpoints of the attempts that ended, or ""."""
        verdicts = (each.verdict for each in reversed(self.attempts) if each.verdict)
        return next((each.work_slice for each in verdicts if each.work_slice), "")

    def awaited_slice(self, record: ClusterRecord) -> SliceId:
        """The slice of a pool that this run waits for, because of its `~/work`, or ""."""
        own, pool = self.work_slice, [spec.slice_id for spec in record.tpu_specs]
        return own if self.waiting and own in pool and pool[1:] else ""

    @property
    def finished(self) -> bool:
        return self.phase in ("succeeded", "failed", "cancelled")

    @property
    def phase(self) -> RunPhase:
        if self.verdict:
            return "failed" if self.verdict.outcome == "lost" else self.verdict.outcome
        attempt = self.live_attempt
        if attempt is None:
            return "cancelled" if self.cancel else "queued"
        if attempt.stop:
            return "stopping"
        return "running" if attempt.start else "preparing"
