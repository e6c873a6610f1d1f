"""Trains the generative jobs on this machine's CPU for long enough to judge them.

python benchmarks/training_generative.py shakespeare dcgan --out results
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tpuctl.data import named

JOBS = Path(__file__).resolve().parents[1] / "jobs"

# Both speed up training on a CPU, and neither is meant for a TPU host.
CPU_TUNING = {
    "XLA_FLAGS": "--xla_cpu_experimental_ynn_fusion_type=",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_ARENA_MAX": "1",
}


@dataclass(frozen=True)
class Case:
    data: str
    sample: bool
    flags: str


CASES = {
    "shakespeare": Case(
        "shakespeare", True, "--width 128 --epochs 12 --batch-size 32 --learning-rate 0.008"
    ),
    "dcgan": Case(
        "fashion-mnist", False, "--width 16 --steps 4400 --batch-size 32 --learning-rate 0.0015"
    ),
}


def measure(job: str, out: Path, scratch: Path) -> dict[str, object]:
    case = CASES[job]
    data = named.build(case.data, sample=case.sample, cache=scratch / "data", on_progress=print)
    # A copy, so that editing the checkout cannot disturb a long run.
    code = shutil.copytree(JOBS, scratch / "jobs")
    inherited = {name: value for name, value in os.environ.items() if "TPUCTL_" not in name}
    contract = {
        "JAX_PLATFORMS": "cpu",
        "TPUCTL_DATA_URL": str(data),
        "TPUCTL_CHECKPOINT_DIR": str(scratch / "checkpoints"),
        "TPUCTL_OUTPUT_DIR": str(out),
    }
    command = [sys.executable, str(code / job / f"train_{job}.py"), *case.flags.split()]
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
    for job in given.jobs:
        out = given.out.resolve() / job
        with tempfile.TemporaryDirectory() as scratch:
            figures = json.dumps(measure(job, out, Path(scratch)), indent=2)
        (out / "benchmark.json").write_text(figures + "\n")
        print(figures)


if __name__ == "__main__":
    main()
