"""Trains the bundled jobs on this machine's CPU for long enough to judge them.

python benchmarks/training.py mnist resnet resnet-50 efficientnet shakespeare dcgan --out results
"""

import argparse
import gzip
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from tpuctl.data.public import catalog, named
from tpuctl.data.tfrecord import writer

JOBS = Path(__file__).resolve().parents[1] / "jobs"

# Both speed up training on a CPU, and neither is meant for a TPU host.
CPU_TUNING = {
    "XLA_FLAGS": "--xla_cpu_experimental_ynn_fusion_type=",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_ARENA_MAX": "1",
}


def play(scratch: Path) -> Path:
    return named.build("shakespeare", mirror=catalog.SAMPLES, cache=scratch, on_progress=print)


def fashion(scratch: Path) -> Path:
    return named.build("fashion-mnist", cache=scratch, on_progress=print)


def enlarged_clothes(scratch: Path) -> Path:
    """Stand in for ImageNet: its file names, features and labels from 1, and JPEGs of its sizes."""
    sample = catalog.SAMPLES / "fashion-mnist"
    pixels = gzip.decompress((sample / "train-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((sample / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    encode = writer.BatchEncoder("image/encoded", "image/class/label")

    def record(number: int) -> bytes:
        picture = Image.frombytes("L", (28, 28), pixels[number * 784 :]).convert("RGB")
        encoded = io.BytesIO()
        picture.resize((500 - number, 300 + number)).save(encoded, "JPEG")
        return encode([encoded.getvalue()], [labels[number] + 1])

    scratch.mkdir()
    (scratch / "train-00000-of-00002").write_bytes(b"".join(map(record, range(32))))
    (scratch / "train-00001-of-00002").write_bytes(b"".join(map(record, range(32, 64))))
    (scratch / "validation-00000-of-00001").write_bytes(b"".join(map(record, range(64, 80))))
    return scratch


@dataclass(frozen=True)
class Case:
    job: str
    data: Callable[[Path], Path]
    flags: str


# A few epochs leave no time to overfit, so augmentation would only slow the learning.
CASES = {
    "mnist": Case("mnist", fashion, "--epochs 5 --report-every 469"),
    "resnet": Case(
        "resnet", fashion, "--epochs 1 --batch-size 64 --augment none --report-every 938"
    ),
    "resnet-50": Case(
        "resnet", enlarged_clothes, "--depth 50 --steps 4 --batch-size 4 --report-every 4"
    ),
    "efficientnet": Case("efficientnet", fashion, "--steps 300 --augment none --report-every 300"),
    "shakespeare": Case(
        "shakespeare", play, "--width 128 --epochs 12 --batch-size 32 --learning-rate 0.008"
    ),
    "dcgan": Case(
        "dcgan", fashion, "--width 32 --steps 14000 --batch-size 32 --learning-rate 0.001"
    ),
}


def measure(name: str, out: Path, scratch: Path) -> dict[str, object]:
    case = CASES[name]
    # A copy, so that editing the checkout cannot disturb a long run.
    code = shutil.copytree(JOBS, scratch / "jobs")
    inherited = {key: value for key, value in os.environ.items() if "TPUCTL_" not in key}
    contract = {
        "JAX_PLATFORMS": "cpu",
        "TPUCTL_DATA_URL": str(case.data(scratch / "data")),
        "TPUCTL_CHECKPOINT_DIR": str(scratch / "checkpoints"),
        "TPUCTL_OUTPUT_DIR": str(out),
    }
    command = [sys.executable, str(code / case.job / f"train_{case.job}.py"), *case.flags.split()]
    began, cpu_before = time.monotonic(), children_cpu_seconds()
    subprocess.run(command, env=inherited | CPU_TUNING | contract, check=True)
    return {
        "flags": case.flags,
        "wall_seconds": round(time.monotonic() - began),
        "cpu_seconds": round(children_cpu_seconds() - cpu_before),
        **json.loads((out / "metrics.json").read_text()),
    }


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=CASES)
    parser.add_argument("--out", type=Path, required=True, help="gets a folder for each job")
    given = parser.parse_args()
    for name in given.jobs:
        out = given.out.resolve() / name
        with tempfile.TemporaryDirectory() as scratch:
            figures = json.dumps(measure(name, out, Path(scratch)), indent=2)
        (out / "benchmark.json").write_text(figures + "\n")
        print(figures)


if __name__ == "__main__":
    main()
