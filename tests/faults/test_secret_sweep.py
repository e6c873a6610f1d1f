"""Kills `run --secret`, and then `down`, after each change that bears on a secret."""

import itertools

import pytest

from support.secrets import VALUE
from support.stage import UP_SMALL, Stage
from support.sweeps.traps import Kill, is_a, mutates

pytestmark = pytest.mark.slow

UP = f"{UP_SMALL} --tpu-only"


def test_a_kill_at_any_change_of_run_or_down_leaves_nothing_to_the_next_down(tmp_path):
    run = "run -d --secret HF_TOKEN -- train"

    def matters(request):
        about = request.target.startswith("/secretmanager/") or is_a("cluster.json")(request)
        return about and mutates(request)

    # A kill before a change leaves the cloud as a kill after the previous one does.
    for line, least in ((run, 4), ("down -y", 3)):
        for nth in itertools.count():
            with Stage(tmp_path / f"{line[:3]}-{nth}", sweep=True) as stage:
                stage.environment["HF_TOKEN"] = VALUE
                stage.ok(UP)
                if line != run:
                    stage.ok(run)
                killed = stage.kill(line, Kill(matters, nth, after=True))
                stage.ok("down -y --purge", TPUCTL_HOME=str(stage.root / "elsewhere"))
                assert stage.everything == [], (line, nth)
            if not killed:
                break
        assert nth >= least
