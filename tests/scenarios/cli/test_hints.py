"""What a command tells the user to type next must do what it says."""

import re

import pytest

from support.stage import UP_SMALL
from tpuctl.cli.output.ui import Ui


def hint(text, command):
    return re.search(rf"`tpuctl ({command} [^`]*)`", text)[1]


def test_down_names_the_run_that_is_unfetched_and_not_the_latest(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=1")
    tpuctl.ok("run -- train steps=1")

    tpuctl.ok(hint(tpuctl.ok("down").out, "fetch"))

    assert tpuctl.ok("down -n bert --json").json["kept"] == []


def test_a_queued_run_points_to_the_one_that_it_waits_for(tpuctl):
    tpuctl.ok(UP_SMALL)
    assert "waiting for run" not in tpuctl.ok("run -d -- train steps=20").err

    queued = tpuctl.ok("run -d -- train steps=1")

    assert "is waiting for run 1 to end" in queued.err
    assert tpuctl.ok(hint(tpuctl.ok("logs").err, "logs") + " --json").json["number"] == 1


def test_a_mistyped_name_points_to_the_list(tpuctl):
    tpuctl.ok(UP_SMALL)

    assert "`tpuctl ls` lists the clusters" in tpuctl("status -n bret").err


@pytest.mark.parametrize(
    ("line", "suggested"),
    [
        ("run python train.py", "run -- python train.py"),
        ("run train.py --epochs 3", "run JOB -- --epochs"),
        ("exec ls -la", "exec -- COMMAND -la"),
        ("cp a b", "cp FILE :"),
    ],
)
@pytest.mark.parametrize("flag", ["", "--sim "])
def test_a_misplaced_word_gets_a_hint_that_keeps_a_rehearsal_one(tpuctl, flag, line, suggested):
    result = tpuctl(flag + line)

    assert result.code == 2
    assert f"`tpuctl {flag}{suggested}`" in result.err


def test_status_says_how_to_get_back_a_deleted_tpu(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("delete-tpu")

    tpuctl.ok(hint(tpuctl.ok("status").out, "create-tpu"))

    assert len(tpuctl.nodes) == 1


def test_every_down_that_a_simulation_suggests_is_simulated(tpuctl, monkeypatch):
    # With a real --sim, the command would start a simulator of its own.
    monkeypatch.setattr(Ui, "command", lambda _, words: f"tpuctl --sim {words}")

    for line in (f"{UP_SMALL} --idle off", "status", "extend --ttl off"):
        result = tpuctl.ok(line)
        assert "bills until you run `tpuctl --sim down`" in result.out + result.err
