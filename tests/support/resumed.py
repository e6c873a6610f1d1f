"""Runs a bundled job on two simulated hosts, and again from its last checkpoint but one."""

import http.client
import json
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from support.executable import Tpuctl
from support.waiting import eventually


@dataclass(frozen=True)
class Resumed:
    outputs: Path
    metrics: dict


@contextmanager
def two_hosts(folder):
    with Tpuctl(folder) as tpuctl:
        tpuctl("--sim", "up", "--zone", "us-east5-a", "--size", "v5p-16", "--tpu-only")
        yield tpuctl


def run_then_resume(tpuctl, job, flags, *, steps, resume_from, data=None):
    """Return the second run, which must end with the very weights of the unbroken first."""
    start = ("--sim", "run", job, "--json", *_haste(tpuctl), *(("--data", data) if data else ()))
    schedule = ("--", *flags, "--steps", steps, "--checkpoint-every", resume_from)

    first = tpuctl(*start, *schedule).json
    _damage_checkpoint(tpuctl, steps)
    second = tpuctl(*start, "--resume", first["id"], *schedule).json

    unbroken, resumed = (
        Resumed(folder, json.loads((folder / "metrics.json").read_text()))
        for folder in (Path(first["outputs"]), Path(second["outputs"]))
    )
    assert (resumed.metrics["resumed_from_step"], resumed.metrics["steps"]) == (resume_from, steps)
    assert resumed.metrics["weights_sha256"] == [unbroken.metrics["weights_sha256"][0]] * 2
    assert (resumed.outputs / "curves.png").read_bytes().startswith(b"\x89PNG")
    # The first is the unbroken run's, which came back with its other outputs.
    _, events = sorted(resumed.outputs.glob("tensorboard/events.out.tfevents.*"))
    assert events.read_bytes().count(b"loss/training") >= steps
    return resumed


def _haste(tpuctl):
    """Runs this short spend most of their time in the compiler."""
    variables = (
        "JAX_DISABLE_MOST_OPTIMIZATIONS=1",
        "XLA_FLAGS=--xla_cpu_use_fusion_emitters=false",
        f"JAX_COMPILATION_CACHE_DIR={tpuctl.tmp / 'compiled'}",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0",
    )
    return [word for variable in variables for word in ("--env", variable)]


def _damage_checkpoint(tpuctl, step):
    """The job then falls back on the one before."""
    simulator = tpuctl.simulator
    ((bucket, names),) = simulator.state()["objects"].items()
    token = simulator.environment["CLOUDSDK_AUTH_ACCESS_TOKEN"]

    def overwrite(name):
        with closing(http.client.HTTPConnection(simulator.url.split("/")[2])) as link:
            path = f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={quote(name, safe='')}"
            link.request("POST", path, b"damaged", {"Authorization": f"Bearer {token}"})
            return link.getresponse().status == 200

    for name in names:
        if name.endswith(f"/step-{step:09d}.npz"):
            # An object takes one write a second.
            eventually(partial(overwrite, name))
