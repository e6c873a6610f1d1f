"""The commands that are typed again and again."""

import itertools
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed.figures import Figures, Ratio
from benchmarks.speed.rig import TPU_VM, ZONE, Rig, rig
from benchmarks.speed.timing import Timed, medians


def quick(scratch: Path) -> Figures:
    with rig(scratch) as it:
        user = it.user
        ours, theirs = medians(
            15, lambda: user.tpuctl("--help").seconds, lambda: user.gcloud("--version").seconds
        )
        yield Ratio("--help", ours, "gcloud --version", theirs, at_most=0.4)
        it.up()
        user.tpuctl("run", "--", "true")
        describe = (*TPU_VM, "describe", it.node, f"--zone={ZONE}")
        ours, theirs = medians(
            15, lambda: user.tpuctl("status").seconds, lambda: user.gcloud(*describe).seconds
        )
        yield Ratio("status", ours, "tpu-vm describe", theirs, at_most=0.7)


def on_4_hosts(scratch: Path) -> Figures:
    return _on_hosts(scratch, "v2-32", 4, rounds=11)


def on_64_hosts(scratch: Path) -> Figures:
    return _on_hosts(scratch, "v2-512", 64, rounds=5)


def _on_hosts(scratch: Path, size: str, hosts: int, rounds: int) -> Figures:
    """gcloud goes first, on a slice of its own, so that no agent of ours takes its cores."""
    with rig(scratch) as it:
        it.create_plain_slice(size)
        ssh, ship_and_start = _with_gcloud(it)
        their_exec, their_run = medians(rounds, lambda: ssh("true").seconds, ship_and_start)
        it.delete_plain_slice()

        def run() -> float:
            line = _edit(it)
            return _first_line(it.user.tpuctl("run", "train.py"), line)

        it.up(size)
        our_exec, our_run = medians(
            rounds, lambda: it.user.tpuctl("exec", "--", "true").seconds, run
        )
    yield Ratio(f"edit, run, first line; {hosts} hosts", our_run, "scp, ssh", their_run, "s", 0.5)
    yield Ratio(f"exec -- true; {hosts} hosts", our_exec, "tpu-vm ssh", their_exec, "s", 0.4)


def _with_gcloud(it: Rig) -> tuple[Callable[[str], Timed], Callable[[], float]]:
    user, key = it.user, it.user.home / ".ssh/key"
    # Quicker to sign with than the RSA key that gcloud would make.
    user.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    config = next(it.hosts.glob("*/etc/ssh/sshd_config")).read_text().splitlines()
    (port,) = (line.split()[1] for line in config if line.startswith("Port "))
    everywhere = (f"--zone={ZONE}", "--worker=all", f"--ssh-key-file={key}")

    def ssh(command: str) -> Timed:
        flags = (f"--ssh-flag=-p {port}", f"--command={command}")
        return user.gcloud(*TPU_VM, "ssh", "you@plain", *everywhere, *flags)

    def ship_and_start() -> float:
        line = _edit(it)
        flag = f"--scp-flag=-P{port}"
        copied = user.gcloud(*TPU_VM, "scp", "train.py", "you@plain:", *everywhere, flag)
        return copied.seconds + _first_line(ssh("python3 train.py"), line)

    return ssh, ship_and_start


_EDITS = itertools.count()


def _edit(it: Rig) -> str:
    line = f"version {next(_EDITS)}"
    (it.user.work / "train.py").write_text(f"print({line!r})\n")
    return line


def _first_line(timed: Timed, expected: str) -> float:
    assert timed.output.startswith(expected), timed.output
    return timed.first_line_seconds
