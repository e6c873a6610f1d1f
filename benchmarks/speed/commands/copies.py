"""`cp`, to and from hosts, beside `gcloud compute tpus tpu-vm scp`."""

import filecmp
import itertools
import os
import shlex
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.speed.commands.everyday import from_python
from benchmarks.speed.commands.two_slices import TwoSlices
from benchmarks.speed.figures import Figures, Ratio
from benchmarks.speed.rig import rig
from benchmarks.speed.timing import medians

_LARGE_BYTES = 200 * 10**6
_FOLDERS, _FILES_IN_EACH, _SMALL_BYTES = 10, 20, 20_000


def copies(scratch: Path, rounds: int = 1) -> Figures:
    with rig(scratch, distant=True) as it:
        both, sources = TwoSlices(it, "v2-32"), _make_sources(it.user.work)
        for hosts, (name, title) in itertools.product((1, 4), sources.items()):
            for direction, tries in (("to", _up), ("from", _down)):
                ours, theirs, python = medians(rounds, *tries(both, name, hosts))
                work = f"{title} {direction} {hosts} host{'s' * (hosts > 1)}"
                yield Ratio(work, ours, "tpu-vm scp", theirs, at_most=0.5)
                yield Ratio("  from Python", python, "tpu-vm scp", theirs, at_most=0.5)
            _check(it.user.work, name, hosts)


def _make_sources(folder: Path) -> dict[str, str]:
    (folder / "large").write_bytes(os.urandom(_LARGE_BYTES))
    for number in range(count := _FOLDERS * _FILES_IN_EACH):
        (inner := folder / "many" / str(number % _FOLDERS)).mkdir(parents=True, exist_ok=True)
        (inner / str(number)).write_bytes(os.urandom(_SMALL_BYTES))
    return {"large": f"{_LARGE_BYTES // 10**6} MB", "many": f"{count} files"}


def _workers(hosts: int) -> str:
    return "all" if hosts > 1 else "0"


def _scp(both: TwoSlices, name: str) -> list[str]:
    # The old protocol takes fewer round trips for each file than SFTP does.
    return ["gcloud", *both.scp, *["--recurse", "--scp-flag=-O"] * (name == "many")]


def _up(both: TwoSlices, name: str, hosts: int) -> list[Callable[[], float]]:
    workers = _workers(hosts)
    flag = f"--worker={workers}"

    def scp() -> float:
        with both.gclouds_turn():
            return both.user.run(*_scp(both, name), flag, name, "you@plain:").seconds

    python = partial(from_python, both.user, "copy_to", workers, name)
    return [lambda: both.user.tpuctl("cp", flag, name, ":").seconds, scp, python]


def _down(both: TwoSlices, name: str, hosts: int) -> list[Callable[[], float]]:
    def scp() -> float:
        """gcloud copies from one worker at a time, so one for each runs at once."""
        words = (
            [*_scp(both, name), f"--worker={n}", f"you@plain:{name}", f"scp/{n}"]
            for n in range(hosts)
        )
        script = " ".join(f"mkdir -p {each[-1]}; {shlex.join(each)} &" for each in words)
        with both.gclouds_turn():
            return both.user.run("bash", "-c", f"{script} wait").seconds

    workers, folder = _workers(hosts), "cp/" if hosts > 1 else "cp/worker-0/"

    def cp() -> float:
        return both.user.tpuctl("cp", f"--worker={workers}", f":{name}", folder).seconds

    return [cp, scp, partial(from_python, both.user, "copy_from", workers, name, folder)]


def _check(work: Path, name: str, hosts: int) -> None:
    """What came back is what was sent."""
    files = [p.relative_to(work) for p in (work / name, *work.glob(f"{name}/*/*")) if p.is_file()]
    for copy in (work / f"{side}{n}" for side in ("cp/worker-", "scp/") for n in range(hosts)):
        assert all(filecmp.cmp(work / file, copy / file, shallow=False) for file in files), copy
        shutil.rmtree(copy)
