"""How many images a core can feed to `resnet`."""

import sys
from pathlib import Path

from benchmarks.speed import sources
from benchmarks.speed.figures import Amount, Figures, Ratio
from benchmarks.speed.rig import rig
from benchmarks.speed.timing import medians

_FEED = Path(__file__).with_name("feed.py")
_V2_8_IMAGES_PER_SECOND = 4000


def pipeline(scratch: Path) -> Figures:
    with rig(scratch) as it:
        user = it.user
        user.tpuctl("data", "convert", sources.photos(scratch / "photos"), "records")
        user.gcloud("storage", "buckets", "create", "gs://photos", "--location=us-central1")
        user.tpuctl("data", "push", "records", "gs://photos")
        user.environment["STORAGE_EMULATOR_HOST"] = it.sim.base_url
        user.environment["PYTHONPATH"] = str(_FEED.parents[2] / "jobs")

        def feed(how: str, data: str) -> float:
            return float(user.run(sys.executable, "-P", _FEED, how, data).output)

        ours, plain = medians(
            7, lambda: feed("job", "gs://photos"), lambda: feed("plain", "records")
        )
    yield Ratio("resnet's input, per core", ours, "tf.data", plain, "images/s", at_least=0.9)
    yield Amount("to feed a v2-8", _V2_8_IMAGES_PER_SECOND / ours, "cores")
