"""What 100,000 files in a job's working folder cost the agent: to store, watch and restore."""

import time
from pathlib import Path

from benchmarks.speed.figures import Amount, Figures
from benchmarks.speed.rig import Rig, rig
from benchmarks.speed.timing import until

_FILES, _WATCHED_SECONDS = 100_000, 180
# They are made aside and renamed, so that the first snapshot has them all.
_JOB = f"""
import os, pathlib, sys, time
notes = pathlib.Path(sys.argv[1])

def hold(name):
    (notes / name).touch()
    while (notes / name).exists():
        time.sleep(0.5)

if os.environ["TPUCTL_ATTEMPT"] == "1":
    hold("empty")
    draft = pathlib.Path.home() / ".draft"
    draft.mkdir()
    for number in range({_FILES}):
        (draft / f"sample-{{number}}.txt").write_text(str(number))
    draft.rename("samples")
    hold("written")
assert len(os.listdir("samples")) == {_FILES}
hold("restored")
"""


def many_files(scratch: Path) -> Figures:
    with rig(scratch) as it:
        it.up("v2-8")
        (it.user.work / "job.py").write_text(_JOB)
        it.user.tpuctl("run", "job.py", "-d", "--", scratch)
        until((scratch / "empty").exists)
        without = _share_of_a_core(it, _WATCHED_SECONDS / 3)
        (scratch / "empty").unlink()
        until((scratch / "written").exists)
        began = time.monotonic()
        until(lambda: _has_snapshot(it), 3600)
        yield Amount("store them", time.monotonic() - began, "s")
        share = _share_of_a_core(it, _WATCHED_SECONDS)
        yield Amount("the agent's CPU, with no files", without, "% of a core")
        yield Amount("more, for watching them", share - without, "% of a core", under=2)
        yield Amount("the agent's peak, storing", it.agent_megabytes, "MB", under=50)
        it.sim.preempt(it.node)
        began = time.monotonic()
        until((scratch / "restored").exists, 3600)
        yield Amount("replace the slice and restore them", time.monotonic() - began, "s")
        yield Amount("the agent's peak, restoring", it.agent_megabytes, "MB", under=50)


def _has_snapshot(it: Rig) -> bool:
    time.sleep(1)
    return any("/snapshots/" in change.resource for change in it.sim.history[-50:])


def _share_of_a_core(it: Rig, seconds: float) -> float:
    agent = it.agent
    before = sum(agent.cpu_times()[:2])
    time.sleep(seconds)
    return float(100 * (sum(agent.cpu_times()[:2]) - before) / seconds)
