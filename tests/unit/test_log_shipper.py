"""Each byte of a log reaches the bucket once, whatever becomes of a reply or of the agent."""

import pytest

from tpuctl.agent.logs import LogShipper
from tpuctl.agent.web import Unreachable
from tpuctl.cluster.memory_store import MemoryStore
from tpuctl.protocol.store import Location
from tpuctl.runs.logs import LogReader


class FlakyStore(MemoryStore):
    fault = None

    def write(self, path, data, **options):
        fault, self.fault = self.fault, None
        generation = None if fault == "refused" else super().write(path, data, **options)
        if fault:
            raise Unreachable(fault)
        return generation


class Log:
    def __init__(self, file):
        self.file, self.store = file, FlakyStore(Location("shelf"))

    def print(self, data):
        with self.file.open("ab") as output:
            output.write(data)

    def shipper(self):
        return LogShipper(self.store, self.file, run=1, attempt=1, worker=0)

    @property
    def stored(self):
        return b"".join(output.data for output in LogReader(self.store, 1, [0]).news(1))


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


@pytest.mark.parametrize("fault", ["lost reply", "refused"])
def test_a_failed_write_neither_drops_nor_doubles_bytes(log, fault):
    shipper = log.shipper()
    log.print(b"one\n")
    log.store.fault = fault
    with pytest.raises(Unreachable):
        shipper.ship()

    log.print(b"two\n")
    shipper.ship()

    assert log.stored == b"one\ntwo\n"


def test_a_restarted_agent_carries_on_from_the_last_stored_byte(log):
    log.print(b"one\ntw")
    log.shipper().ship()
    log.print(b"o\nthree\n")

    successor = log.shipper()
    successor.resume()
    successor.ship()

    assert log.stored == b"one\ntwo\nthree\n"


def test_a_dead_agents_write_that_lands_late_leaves_no_gap(log):
    successor = log.shipper()
    successor.resume()
    log.print(b"one\n")
    log.shipper().ship()
    log.print(b"two\n")

    successor.ship()

    assert log.stored == b"one\ntwo\n"


def test_a_flood_goes_up_in_pieces_and_silence_costs_nothing(log):
    flood, shipper = bytes(range(256)) * 10_000, log.shipper()
    log.print(flood)

    shipper.ship()
    shipper.ship()

    assert log.stored == flood
    assert len(log.store.entries("")) == 3
