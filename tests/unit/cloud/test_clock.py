"""The session's clock follows the `Date` of Google's replies."""

from email.utils import formatdate

import pytest

from tpuctl.errors import Unavailable
from tpuctl.sim.wire import Response

HOURS = 8 * 3600


def dated(at, status=200, **headers):
    return Response(status, {"Date": formatdate(at, usegmt=True), **headers}, b"{}")


@pytest.mark.parametrize("error", [HOURS, -HOURS, 10])
def test_one_reply_sets_a_wrong_clock_right(connect, script, clock, error):
    cloud, true = connect(script.url), clock.now - error
    script.answer(dated(true))

    cloud.storage.list()
    clock.sleep(100)

    assert cloud.clock.time() == pytest.approx(true + 100, abs=1)
    assert len(script.seen) == 1


def test_a_right_clock_keeps_its_fractions_of_a_second(connect, script, clock):
    clock.now += 0.9
    cloud = connect(script.url)
    script.answer(dated(clock.now))

    cloud.storage.list()

    assert cloud.clock.time() == clock.now


def test_a_clock_that_is_reset_during_a_command_is_set_right_again(connect, script, clock):
    cloud, true = connect(script.url), clock.now
    script.answer(dated(true))
    clock.now += HOURS
    cloud.storage.list()

    clock.now -= HOURS
    cloud.storage.list()

    assert cloud.clock.time() == pytest.approx(true, abs=1)


@pytest.mark.parametrize(
    "reply",
    [dated(0, Age="5"), Response(200, {"Date": "soon"}, b"{}"), Response(200, {}, b"{}")],
    ids=["cached", "garbled", "none"],
)
def test_a_date_that_cannot_be_trusted_is_ignored(connect, script, clock, reply):
    cloud = connect(script.url)
    script.answer(reply)

    cloud.storage.list()

    assert cloud.clock.time() == clock.now


def test_a_jump_of_the_clock_does_not_cut_the_retries_short(connect, script, clock):
    script.answer(dated(clock.now + HOURS, 429))

    with pytest.raises(Unavailable):
        connect(script.url).storage.list()

    assert len(script.seen) == 5
