"""The guard is only called here, with made-up events. Nothing connects or looks a name up."""

import pytest

from support.loopback import Guard, LeftLoopback


def events(host):
    return [
        ("socket.connect", (None, (host, 80))),
        ("socket.sendto", (None, (host, 53))),
        ("socket.getaddrinfo", (host, 443, 0, 0, 0)),
        ("socket.gethostbyname", (host,)),
    ]


@pytest.mark.parametrize(
    "host", ["192.0.2.1", "2001:db8::1", "api.invalid", b"api.invalid", "127.0.0.1.invalid"]
)
def test_any_other_host_is_refused(host):
    for event in events(host):
        with pytest.raises(LeftLoopback):
            Guard()(*event)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1.2.3", "::1", "localhost", b"localhost", None])
def test_loopback_is_let_through(host):
    assert [Guard()(*event) for event in events(host)] == [None] * 4


def test_unix_sockets_and_other_events_are_let_through():
    assert Guard()("socket.connect", (None, "made-up.sock")) is None
    assert Guard()("open", ("file", "r", 0)) is None


def test_the_live_test_can_disarm_it():
    guard = Guard()
    guard.armed = False

    assert guard(*events("192.0.2.1")[0]) is None


def test_a_retry_loop_cannot_swallow_a_refusal():
    assert not issubclass(LeftLoopback, Exception)
