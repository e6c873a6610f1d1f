"""`data convert` beside a plain TensorFlow script."""

import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.speed import sources
from benchmarks.speed.figures import Figures, Ratio
from benchmarks.speed.timing import TPUCTL, Timed, User, in_turn

_ROUNDS = 5
_PLAIN = Path(__file__).with_name("plain_writer.py")
_WITHOUT_IMPORTS = """
import sys, time, tpuctl.data.convert.convert
from pathlib import Path
from tpuctl.data.convert.convert import convert
began = time.perf_counter()
counts = convert(Path(sys.argv[1]), Path(sys.argv[2])).counts
print(sum(counts.values()), time.perf_counter() - began)
"""


def convert(scratch: Path) -> Figures:
    user = User(scratch)
    yield from _compare(user, "Fashion-MNIST", sources.fashion())
    yield from _compare(user, "JPEG folder", sources.photos(scratch / "photos"))


def _compare(user: User, name: str, source: Path) -> Figures:
    def afresh(timed: Timed) -> Timed:
        shutil.rmtree(user.work / "out")
        return timed

    whole, bare, plain = in_turn(
        _ROUNDS,
        lambda: afresh(user.weigh(TPUCTL, "data", "convert", source, "out")),
        lambda: afresh(user.run(sys.executable, "-c", _WITHOUT_IMPORTS, source, "out")),
        lambda: afresh(user.weigh(sys.executable, "-P", _PLAIN, source, "out")),
    )
    times = [statistics.median(each.seconds for each in runs) for runs in (whole, plain)]
    peaks = [statistics.median(each.megabytes for each in runs) for runs in (whole, plain)]
    rates = [statistics.median(map(_rate, runs)) for runs in (bare, plain)]
    rival = "TFRecordWriter"
    yield Ratio(f"{name}, time", times[0], rival, times[1], at_most=0.33)
    yield Ratio(f"{name}, memory", peaks[0], rival, peaks[1], "MB", at_most=0.25)
    yield Ratio(f"{name}, without imports", rates[0], rival, rates[1], "records/s", at_least=1.5)


def _rate(timed: Timed) -> float:
    count, seconds = map(float, timed.output.split())
    return count / seconds
