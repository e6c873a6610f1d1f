"""The commands with no part of their own, and their Python calls, in a small and large project."""

import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.figures import Figures, Growth, Ratio
from benchmarks.speed.rig import TPU_VM, ZONE, Rig, rig
from benchmarks.speed.timing import TPUCTL, Timed, medians, until
from tpuctl.agent.run.logs import Log
from tpuctl.cluster.reconcile.memory_store import MemoryStore
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store
from tpuctl.sim.network import DISTANT

# The large project has ten times as many of each.
_SLICES, _OTHER_CLUSTERS, _DISKS, _POINTS, _LOG_CHUNKS, _DATA_SETS = 1, 2, 20, 20, 8640, 3
_JOB = """echo '{"loss": '"$1"'}' | tee "$TPUCTL_OUTPUT_DIR"/metrics.json{,l}\n"""
_SWEEP = "sweep train.sh --minimize=loss --grid"
_POOL = "Client().cluster('pool')"
_TIMED_CALL = """
import sys, time
from tpuctl import *
began = time.perf_counter()
exec(sys.argv[1])
print(time.perf_counter() - began)
"""


class _Case(NamedTuple):
    command: str
    call: str = ""


_CASES = (
    _Case("sizes"),
    _Case("jobs"),
    _Case("doctor", "Client().plan_doctor()"),
    _Case("ls", "Client().ls()"),
    _Case("gc", "Client().plan_gc()"),
    _Case("cost", "Client().cost()"),
    _Case(
        f"up -n new --zone {ZONE} --size v2-8 --dry-run",
        f"Client().plan_up(name='new', zone='{ZONE}', size='v2-8')",
    ),
    _Case("down -n pool --dry-run", "Client().plan_down('pool')"),
    _Case("status -n pool", f"{_POOL}.status()"),
    _Case("top -n pool --json", f"{_POOL}.top()"),
    _Case("runs -n pool --last 0", f"{_POOL}.runs()"),
    _Case("show -n pool 1", f"{_POOL}.find_run(1).details()"),
    _Case("compare -n pool 1 2", f"c = {_POOL}; compare(c.find_run(1), c.find_run(2))"),
    _Case("logs -n pool 1", f"{_POOL}.find_run(1).logs(id)"),
    _Case("logs -n pool 1 --tail 100", f"{_POOL}.find_run(1).logs(id, tail=100)"),
    _Case("sweeps -n pool sweep-1", f"{_POOL}.find_sweep().info()"),
    _Case("metrics -n pool sweep-1", f"{_POOL}.metrics('sweep-1')"),
    _Case("data ls -n pool", f"{_POOL}.data_sets()"),
    _Case("rerun -n pool 1 --dry-run", f"{_POOL}.plan_rerun(1)"),
    _Case("extend -n pool --ttl 9h", f"{_POOL}.extend(ttl='9h')"),
)


class _Cost(NamedTuple):
    command: Timed
    call_seconds: float | None = None


def survey(scratch: Path) -> Figures:
    with rig(scratch / "small") as it:
        _fill(it, 1)
        small = dict(_costs(it, 1))
    with rig(scratch / "large") as it:
        yield from _beside_gcloud(it, _fill(it, 10))
        for name, large in _costs(it, 10):
            usual = small[name]
            yield Growth(name, usual.command.seconds, large.command.seconds, "s")
            yield Growth("  its memory", usual.command.megabytes, large.command.megabytes, "MB")
            if usual.call_seconds and large.call_seconds:
                yield Growth("  from Python", usual.call_seconds, large.call_seconds, "s")


def _fill(it: Rig, scale: int) -> str:
    """Make a pool that has run a sweep, and other things beside it. Return the pool's bucket."""
    user = it.user
    it.sim.set_quota("v2-8", 1024)
    it.up("v2-8", "-n", "pool", "--slices", str(_SLICES * scale))
    store = it.store
    until(lambda: len(it.nodes) == _SLICES * scale)
    (user.work / "train.sh").write_text(_JOB)
    user.tpuctl(*_SWEEP.split(), _grid(0, scale), "-n", "pool", "--", "{n}")
    _lengthen_first_log(store, user.home / "spool", _LOG_CHUNKS * scale)
    (data := user.home / "data").mkdir()
    for number in range(100):
        (data / f"part-{number}.txt").write_text(str(number))
    for number in range(_DATA_SETS * scale):
        user.tpuctl("data", "push", data, f"set-{number}", "-n", "pool")
    for number in range(_OTHER_CLUSTERS * scale):
        earlier = set(it.nodes)
        it.up("v2-8", "-n", f"other-{number}", "--tpu-only")
        # So that its agent does not share the cores.
        (new,) = set(it.nodes) - earlier
        it.sim.power_off(new)
    for number in range(_DISKS * scale):
        it.sim.add_disk(ZONE, f"disk-{number}")
    it.server.network = DISTANT
    return store.location.bucket


def _lengthen_first_log(store: Store, spool: Path, chunks: int) -> None:
    """As the agent would have stored it: ten lines every ten seconds, 8,640 times a day."""
    scratch = MemoryStore(store.location)
    log = Log(scratch, spool, (1, 1, 0), time)
    for _ in range(chunks):
        log.write(b"step 1200: loss 0.2512, accuracy 0.9134, 1200 examples/s\n" * 10)
        log.ship()
    for entry in scratch.entries(""):
        stored = scratch.read(entry.path)
        assert stored
        store.write(entry.path, stored.data)


def _costs(it: Rig, scale: int) -> Iterator[tuple[str, _Cost]]:
    user = it.user

    def call(source: str) -> float:
        return float(user.run(sys.executable, "-c", _TIMED_CALL, source).output)

    for command, source in _CASES:
        tries = [user.weigh(TPUCTL, *command.split()) for _ in range(3)]
        middle = sorted(tries, key=lambda each: each.seconds)[1]
        seconds = call(source) if source else None
        yield command.replace(" -n pool", "").partition(" -n ")[0], _Cost(middle, seconds)
    # These change things, so each is done once. A run on each slice keeps the points queued.
    for _ in range(_SLICES * scale):
        user.tpuctl("run", "-n", "pool", "-d", "--", "sleep", "3600")
    sweep = (*_SWEEP.split(), _grid(1000, scale), "-n", "pool", "-d", "--json", "--", "{n}")
    yield "sweep -d", _Cost(user.weigh(TPUCTL, *sweep))
    yield "cancel SWEEP", _Cost(user.weigh(TPUCTL, "cancel", "-n", "pool", "sweep-2", "-y"))
    yield "down", _Cost(user.weigh(TPUCTL, "down", "-n", "pool", "--purge", "-y"))


def _beside_gcloud(it: Rig, bucket: str) -> Figures:
    user, log = it.user, f"gs://{bucket}/{paths.logs(1)}**"
    nodes = (*TPU_VM, "list", "--zone=-")
    kinds = (nodes, ("compute", "instances", "list"), ("compute", "disks", "list"))
    rivals: dict[str, tuple[str, list[Sequence[object]]]] = {
        "ls": ("tpu-vm list", [nodes]),
        "gc": ("four listings", [*kinds, ("storage", "buckets", "list")]),
        "logs -n pool 1": ("storage cp", [("storage", "cp", log, user.home / "data")]),
    }

    def seconds(program: object, calls: Sequence[Sequence[object]]) -> float:
        return sum(user.run(program, *words).seconds for words in calls)

    for command, (name, calls) in rivals.items():
        sides = partial(seconds, TPUCTL, [command.split()]), partial(seconds, "gcloud", calls)
        ours, theirs = medians(3, *sides)
        yield Ratio(command.split()[0], ours, name, theirs, at_most=0.5)


def _grid(first: int, scale: int) -> str:
    return "n=" + ",".join(map(str, range(first, first + _POINTS * scale)))
