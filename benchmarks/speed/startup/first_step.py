"""From a preemption, and from `launch`, to the first training step."""

import json
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.figures import Figures, Ratio
from benchmarks.speed.lifecycle import BOOT
from benchmarks.speed.rig import ZONE
from benchmarks.speed.startup.project import PIP, SIZE, UV, Project, project
from benchmarks.speed.timing import until
from tpuctl.protocol.bucket import paths

# Google gives 2 to 5 minutes for deleting a slice, and no figure for creating one.
DELETE, CREATE, CREATE_VM = 120.0, 120.0, 30.0
MEGABYTES = 2000
_BUCKET = "gs://plain"


class _Seconds(NamedTuple):
    whole: float
    own: float
    """Without the creating, deleting and booting that this side has to wait for."""


def restart(scratch: Path) -> Figures:
    """The baseline is charged Google's times exactly: nothing for noticing, or for polling."""
    with project(scratch, {}, MEGABYTES) as job:
        _store_checkpoint_by_hand(job)
        _start(job, UV)

        def ours() -> _Seconds:
            _set_latencies(job, DELETE, CREATE, BOOT)
            began = _preempt(job)
            seconds = job.first_step(resumed=True) - began
            return _Seconds(seconds, seconds - CREATE - BOOT)

        def by_hand(install: str) -> _Seconds:
            own = _resume_by_hand(job, install)
            return _Seconds(DELETE + CREATE + BOOT + own, own)

        tpuctl, pip, uv = ours(), by_hand(PIP), by_hand(UV)
    work = "preemption to the first step"
    yield Ratio(work, tpuctl.whole, "in turn, with pip", pip.whole, at_most=0.5)
    yield Ratio("  without Google's time", tpuctl.own, "in turn, with pip", pip.own)
    yield Ratio("  without Google's time", tpuctl.own, "in turn, with uv", uv.own)


def launch(scratch: Path) -> Figures:
    latencies = {"nodes.create": CREATE, "instances.insert": CREATE_VM, "boot": BOOT}
    with project(scratch, latencies, 0) as job:
        user = job.rig.user
        job.write_job(UV, 0)

        def ours() -> _Seconds:
            began = time.time()
            user.tpuctl("launch", "job.yaml", "--zone", ZONE, "--size", SIZE, "--spot")
            seconds = job.first_step(resumed=False) - began
            user.tpuctl("down", "--purge", "--yes")
            return _Seconds(seconds, seconds - CREATE - BOOT)

        def scripts() -> _Seconds:
            began, vm = time.time(), ("controller", f"--zone={ZONE}")
            user.gcloud("storage", "buckets", "create", _BUCKET, "--location=us-central1")
            user.gcloud("compute", "instances", "create", *vm, "--machine-type=e2-small")
            _create_plain_slice(job)
            job.copy_code()
            job.train_by_hand(PIP)
            seconds = job.first_step(resumed=False) - began
            job.rig.delete_plain_slice()
            user.gcloud("compute", "instances", "delete", *vm)
            user.gcloud("storage", "buckets", "delete", _BUCKET)
            return _Seconds(seconds, seconds - CREATE_VM - CREATE - BOOT)

        tpuctl, pip = ours(), scripts()
    yield Ratio(
        "launch to the first step", tpuctl.whole, "scripts, scp, pip", pip.whole, at_most=0.5
    )
    yield Ratio("  without Google's time", tpuctl.own, "scripts, scp, pip", pip.own)


def packages(scratch: Path) -> Figures:
    """What the bucket's copy of the packages saves, from a new host's boot to its first step."""
    for name, setup in (("uv", UV), ("pip", PIP)):
        # A setup with a `cd` may read anything, so its packages are not copied.
        seconds = [
            _from_boot(scratch / f"{name}-{len(text)}", text)
            for text in (setup, f"cd . && {setup}")
        ]
        yield Ratio(
            "boot to the first step, with the copy", seconds[0], f"{name} alone", seconds[1]
        )


def _from_boot(folder: Path, setup: str) -> float:
    with project(folder, {}, 1) as job:
        _start(job, setup)

        def once() -> float:
            _preempt(job)
            return job.first_step(resumed=True) - job.booted_at

        return statistics.median(once() for _ in range(3))


def _set_latencies(job: Project, delete: float, create: float, boot: float) -> None:
    job.rig.sim.latencies.update({"nodes.delete": delete, "nodes.create": create, "boot": boot})


def _start(job: Project, setup: str) -> None:
    """Returns when the run has saved all that a long one would have."""
    it = job.rig
    job.write_job(setup, 86400)
    it.up(SIZE)
    it.user.tpuctl("run", "-d", "job.yaml")
    job.first_step(resumed=False)
    (bucket,) = (name for name in it.sim.state()["objects"] if f"gs://{name}" != _BUCKET)

    def has(text: str) -> bool:
        time.sleep(0.5)
        return any(text in name for name in it.sim.state()["objects"][bucket])

    if json.loads(it.sim.read_object(bucket, paths.packages(1)))["environment"]:
        until(lambda: has(paths.ENVIRONMENTS))
    until(lambda: has("state.msgpack") and has("table.npy"))
    time.sleep(5)


def _preempt(job: Project) -> float:
    """Returns the time of the preemption."""
    until(lambda: len(job.rig.nodes) == 1)
    began = time.time()
    job.rig.sim.preempt(job.rig.node)
    return began


def _create_plain_slice(job: Project) -> None:
    before = time.time()
    job.rig.create_plain_slice(SIZE)
    until(lambda: any(job.rig.hosts.glob("plain*/etc/ssh/sshd_config")) and job.booted_at > before)


def _store_checkpoint_by_hand(job: Project) -> None:
    job.rig.user.gcloud("storage", "buckets", "create", _BUCKET, "--location=us-central1")
    _create_plain_slice(job)
    job.copy_code()
    job.train_by_hand(UV, then=f"{job.gcloud_on_host} storage cp checkpoint/* {_BUCKET}")
    job.first_step(resumed=False)
    job.rig.delete_plain_slice()


def _resume_by_hand(job: Project, install: str) -> float:
    """From the moment when the host is there, with the code on it."""
    _set_latencies(job, 0, 0, 0)
    _create_plain_slice(job)
    job.copy_code()
    began = time.time()
    job.train_by_hand(install, f"{job.gcloud_on_host} storage cp '{_BUCKET}/*' checkpoint")
    seconds = job.first_step(resumed=True) - began
    job.rig.delete_plain_slice()
    return seconds
