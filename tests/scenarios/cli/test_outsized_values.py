"""Numbers and log lines far beyond the usual."""

import pytest

from support.stage import UP_SMALL
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location

DIGITS = "9" * 5000


@pytest.fixture
def ran(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    tpuctl.ok("run -- train")
    return tpuctl


def test_a_number_of_any_length_is_refused_as_bad_input(ran):
    for line in (
        *(f"{command} {DIGITS}" for command in ("logs --worker", "logs --tail", "fetch", "cancel")),
        f"run --resume {DIGITS} -- train",
        *(f"extend --{limit} {DIGITS}{unit}" for limit, unit in (("ttl", "h"), ("budget", ""))),
        f"up -n other --dry-run --size v4 --topology 2x2x{DIGITS}",
        f"up -n other --dry-run --size v4-{DIGITS}",
    ):
        assert ran(line).code == 2, line[:50]


def test_a_tail_longer_than_the_log_is_the_whole_log(ran):
    assert ran.ok(f"logs --tail {DIGITS[:30]}").out == ran.ok("logs").out != ""


def test_a_tail_says_when_it_has_cut_a_line(ran):
    store = ran.storage().store(Location(ran.buckets[0]["name"]))
    end = sum(entry.size for entry in store.entries(paths.log(1, 1, 0)))
    store.write(paths.log_chunk(1, 1, 0, end), b"START" + b"y" * 6_000_000 + b"\nEND\n")

    notice, line, last = ran.ok("logs --tail 2").out.splitlines()

    assert "only the last 4.0 MB" in notice
    assert (set(line), last) == ({"y"}, "END")
    assert ran.ok("logs --tail 1").out == "END\n"
