from dataclasses import replace

import pytest

from tpuctl.protocol.runs.leader_rules import next_command
from tpuctl.protocol.runs.records import (
    AssignedSlice,
    Assignment,
    Attempt,
    Exit,
    Reports,
    RunState,
    Start,
    Stop,
    Verdict,
)
from tpuctl.protocol.runs.retry import decide_retry

OPEN = Attempt(1, Assignment((AssignedSlice("tpu", "node", 2),), 0.0))
STARTED = replace(OPEN, start=Start("host:1", 1.0))


def command(attempt, *, cancelled=False, **reports):
    return next_command(attempt, Reports(**reports), cancelled=cancelled, now=9.0)


def test_no_host_starts_until_all_are_ready():
    assert command(OPEN, ready={0}) is None
    assert command(OPEN, ready={0, 1}) == "start"
    assert command(OPEN, ready={0, 1}, cancelled=True).reason == "cancel"


def test_a_failure_stops_the_others_but_is_no_verdict_until_all_have_reported():
    crash = Exit(0, "exited", 134, 2.0)

    assert command(STARTED, exits=(crash,)).reason == "failure"
    assert command(replace(STARTED, stop=Stop("failure", 3.0)), done=(crash,)) is None


def test_a_host_that_ends_well_first_stops_nobody():
    assert command(STARTED, done=(Exit(0, "exited", 0, 2.0),)) is None


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (("exited", 0, 2.0), ("exited", 0, 3.0), ("succeeded", 0, None)),
        (("exited", 134, 3.0), ("exited", 7, 2.0), ("failed", 7, 1)),
        (("stopped", 143, 1.0), ("exited", 7, 2.0), ("failed", 7, 1)),
        (("exited", 134, 1.0), ("interrupted", 0, 2.0), ("lost", 1, 1)),
        (("exited", 0, 1.0), ("interrupted", 0, 2.0), ("lost", 1, 1)),
        (("interrupted", 0, 1.0), ("interrupted", 0, 2.0), ("lost", 1, 0)),
    ],
)
def test_the_verdict_names_the_first_cause(first, second, expected):
    verdict = command(STARTED, done=(Exit(0, *first), Exit(1, *second)))

    assert (verdict.outcome, verdict.exit_code, verdict.worker) == expected


def test_the_other_hosts_get_a_moment_to_fail_by_themselves():
    assert command(STARTED, exits=(Exit(0, "exited", 1, 8.0),)) is None


@pytest.mark.parametrize(
    ("second", "worker", "reason"),
    [
        (("exited", 1, 3.0, "no file 10"), None, "on all 2 hosts, no file 0"),
        (("exited", 1, 3.0, "peer left"), 0, "no file 0 (the first of 2 hosts to fail)"),
        (("stopped", 1, 3.0), 0, "no file 0"),
    ],
)
def test_a_failure_on_all_hosts_is_not_blamed_on_one(second, worker, reason):
    verdict = command(STARTED, done=(Exit(0, "exited", 1, 2.0, "no file 0"), Exit(1, *second)))

    assert (verdict.outcome, verdict.worker, verdict.reason) == ("failed", worker, reason)


def is_final(history, max_restarts=0):
    """Each word is an attempt: f failed, l lost, s lost in setup; a digit is a new checkpoint."""
    attempts, mark = [], ""
    for number, word in enumerate(history.split(), 1):
        mark = word[1:] or mark
        verdict = Verdict("failed" if word[0] == "f" else "lost", 0.0, progress=mark)
        attempts.append(
            replace(OPEN if word[0] == "s" else STARTED, number=number, verdict=verdict)
        )
    state = RunState(1, (*attempts[:-1], replace(attempts[-1], verdict=None)))
    return decide_retry(state, verdict, max_restarts).final


def test_failures_and_preemptions_each_spend_their_own_budget():
    assert is_final("l l f")
    assert not is_final("l l l f", max_restarts=1)
    assert is_final("f l f", max_restarts=1)
    assert not is_final("f f f f l", max_restarts=9)


def test_only_losses_in_a_row_without_a_checkpoint_end_a_run():
    assert is_final("l l l l l")
    assert not is_final("l l l l l1 l l l l")
    assert not is_final(" ".join(f"l{number}" for number in range(50)))
    assert not is_final("s " * 19)
    assert is_final("s " * 20)
