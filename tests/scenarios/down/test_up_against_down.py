"""An `up` that meets a `down` ends with a cluster, or says that it was taken down."""

import itertools
from functools import partial

import pytest

from support.stage import UP_SMALL, Stage
from support.sweeps import invariants
from support.sweeps.traps import Pause

pytestmark = pytest.mark.slow


def overtaken(tpuctl, nth, outer, inner):
    """Run `inner` whole before the nth request of `outer`. Returns None past the last."""
    tpuctl.traps["user"] = trap = Pause(lambda request: True, nth, meanwhile=inner)
    result = tpuctl(outer)
    del tpuctl.traps["user"]
    return result if trap.sprung else None


def assert_true_to_its_word(tpuctl, up):
    if up.code == 0:
        assert "ready" in up.out
        assert tpuctl.ok("status --json").json["state"] == "ready"
    else:
        assert up.code == 1 and "was deleted while" in up.err, up.err
        assert tpuctl.everything == []
    invariants.assert_no_duplicates(tpuctl)


@pytest.mark.parametrize(
    "begun", [False, pytest.param(True, marks=pytest.mark.long)], ids=["live", "being taken down"]
)
def test_a_down_that_finishes_before_any_request_of_up(tmp_path, begun):
    codes = set()
    for nth in itertools.count():
        with Stage(tmp_path / str(nth), {"nodes.delete": 3}, pace=1, sweep=True) as tpuctl:
            tpuctl.ok(UP_SMALL)
            if begun:
                tpuctl.kill_after("cluster.json", "down")
            up = overtaken(tpuctl, nth, UP_SMALL, partial(tpuctl.ok, "down -n bert"))
            if up is None:
                break
            assert_true_to_its_word(tpuctl, up)
            codes.add(up.code)

    assert codes == {0, 1}


def test_an_up_before_any_request_of_down(tmp_path):
    survivors = set()
    for nth in itertools.count():
        with Stage(tmp_path / str(nth), {"nodes.delete": 3}, pace=1, sweep=True) as tpuctl:
            tpuctl.ok(UP_SMALL)
            old = tpuctl.slice

            def up(tpuctl=tpuctl):
                assert_true_to_its_word(tpuctl, tpuctl(UP_SMALL))

            down = overtaken(tpuctl, nth, "down", up)
            if down is None:
                break
            assert down.code == 0, down.err
            assert old not in tpuctl.slices
            survivors.add(len(tpuctl.slices))
            if tpuctl.slices:
                assert tpuctl.ok("status --json").json["state"] == "ready"

    assert survivors == {0, 1}
