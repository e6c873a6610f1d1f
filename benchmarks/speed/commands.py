"""The commands that are typed again and again."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.figures import Figures, Ratio
from benchmarks.speed.rig import TPU_VM, ZONE, Rig, rig
from benchmarks.speed.timing import in_turn, medians


def quick(scratch: Path) -> Figures:
    with rig(scratch) as it:
        user = it.user
        ours, theirs = medians(
            15, lambda: user.tpuctl("--help").seconds, lambda: user.gcloud("--version").seconds
        )
        yield Ratio("--help", ours, "gcloud --version", theirs, at_most=0.4)
        it.up()
        yield _status(it)


def on_4_hosts(scratch: Path) -> Figures:
    with rig(scratch) as it:
        yield from _on_hosts(it, "v2-32", 4, rounds=11)


def on_64_hosts(scratch: Path) -> Figures:
    with rig(scratch) as it:
        yield from _on_hosts(it, "v2-512", 64, rounds=5)


def from_afar(scratch: Path) -> Figures:
    with rig(scratch, distant=True) as it:
        yield from _on_hosts(it, "v2-32", 4, rounds=5)
        yield _status(it)


def _status(it: Rig) -> Ratio:
    user, describe = it.user, (*TPU_VM, "describe", it.node, f"--zone={ZONE}")
    user.tpuctl("run", "--", "true")
    ours, theirs = medians(
        11, lambda: user.tpuctl("status").seconds, lambda: user.gcloud(*describe).seconds
    )
    return Ratio("status", ours, "tpu-vm describe", theirs, at_most=0.7)


class _Cost(NamedTuple):
    seconds: float
    laptop_cpu: float


def _on_hosts(it: Rig, size: str, hosts: int, rounds: int) -> Figures:
    """gcloud goes first, on a slice of its own, so that no agent of ours takes its cores."""
    it.create_plain_slice(size)
    theirs = in_turn(rounds, *_with_gcloud(it, hosts))
    it.delete_plain_slice()
    it.up(size)
    ours = in_turn(rounds, *_with_tpuctl(it))
    rows = (("edit, run, first line", "scp, then ssh", 0.5), ("exec -- true", "tpu-vm ssh", 0.4))
    for (work, rival, target), *both in zip(rows, ours, theirs, strict=True):
        our, their = (_Cost(*map(statistics.median, zip(*runs, strict=True))) for runs in both)
        yield Ratio(f"{work}; {hosts} hosts", our.seconds, rival, their.seconds, at_most=target)
        yield Ratio("  the laptop's CPU", our.laptop_cpu, rival, their.laptop_cpu)


def _with_tpuctl(it: Rig) -> tuple[Callable[[], _Cost], ...]:
    def run() -> _Cost:
        line, started = _edit(it), it.user.tpuctl("run", "train.py")
        assert started.output == line, started.output
        return _Cost(started.first_line_seconds, started.cpu_seconds)

    def true() -> _Cost:
        timed = it.user.tpuctl("exec", "--", "true")
        return _Cost(timed.seconds, timed.cpu_seconds)

    return run, true


def _with_gcloud(it: Rig, hosts: int) -> tuple[Callable[[], _Cost], ...]:
    user, key = it.user, it.user.home / ".ssh/key"
    # Quicker to sign with than the RSA key that gcloud would make.
    user.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    config = next(it.hosts.glob("*/etc/ssh/sshd_config")).read_text().splitlines()
    (port,) = (line.split()[1] for line in config if line.startswith("Port "))
    everywhere = (f"--zone={ZONE}", "--worker=all", f"--ssh-key-file={key}")
    scp = (*TPU_VM, "scp", "train.py", "you@plain:", *everywhere, f"--scp-flag=-P{port}")
    ssh = (*TPU_VM, "ssh", "you@plain", *everywhere, f"--ssh-flag=-p {port}", "--command")

    def run() -> _Cost:
        line, copied, started = _edit(it), user.gcloud(*scp), user.gcloud(*ssh, "python3 train.py")
        assert started.output == line * hosts, started.output
        cpu = copied.cpu_seconds + started.cpu_seconds
        return _Cost(copied.seconds + started.first_line_seconds, cpu)

    def true() -> _Cost:
        timed = user.gcloud(*ssh, "true")
        return _Cost(timed.seconds, timed.cpu_seconds)

    return run, true


def _edit(it: Rig) -> str:
    line = f"edited at {time.time()}"
    (it.user.work / "train.py").write_text(f"print({line!r})\n")
    return line + "\n"
