import random

import pytest

from tpuctl import units
from tpuctl.errors import BadInput


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1h30m", 5400), (" 1.5H ", 5400), (".5h", 1800), ("2 days 1 min", 172860)],
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert units.parse_duration(text, "--ttl") == seconds


def test_a_number_is_in_seconds():
    assert units.parse_duration(45, "--ttl") == 45


@pytest.mark.parametrize(
    "value", ["30", "", "0m", "-1h", "1,5h", "500ms", "1month", "1h30", float("nan"), True, [1]]
)
def test_a_doubtful_duration_is_refused_by_name(value):
    with pytest.raises(BadInput, match="--ttl"):
        units.parse_duration(value, "--ttl")


def test_a_printed_duration_reads_back_nearly_the_same():
    rng = random.Random(0)
    for seconds in (round(10 ** rng.uniform(0, 7)) for _ in range(300)):
        assert seconds * 0.95 < units.parse_duration(units.duration(seconds), "") <= seconds


def test_amounts_are_printed_briefly():
    assert [units.duration(s) for s in (-1, 59.6, 3900, 86460)] == ["0s", "1m", "1h 5m", "1d"]
    assert [units.size(n) for n in (999, 1500, 999_999)] == ["999 B", "1.5 kB", "1.0 MB"]
    assert [units.dollars(d) for d in (0, 0.001, 1234.5)] == ["$0.00", "under $0.01", "$1,234.50"]
    assert [units.count(n, "host") for n in (1, 1024)] == ["1 host", "1,024 hosts"]
