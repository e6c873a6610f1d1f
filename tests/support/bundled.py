"""Starts a bundled job's processes the way the agent does, without a simulator."""

import io
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from ruamel.yaml import YAML

from support import loopback, tfrecords
from tpuctl.data.manifest import Feature, Manifest, Shard
from tpuctl.data.public import catalog, named

ROOT = Path(__file__).parents[2]
JOBS = ROOT / "jobs"


def job_file(job):
    return YAML(typ="safe").load(JOBS / job / "job.yaml")


def sample(cache):
    return named.build("mnist", mirror=catalog.SAMPLES, cache=cache, on_progress=lambda _: None)


def picture(shade, size=(40, 30), mode="RGB", form="PNG"):
    encoded = io.BytesIO()
    Image.new("L", size, shade).convert(mode).save(encoded, form)
    return encoded.getvalue()


def shades(folder, *, encoded=False, files=3, classes=("dark", "dim", "light"), **counts):
    """Write a set whose splits are `counts`. Image n of each is all of the shade n."""
    feature = "image/encoded" if encoded else "image"

    def example(split, n):
        image = picture(n, (20 + n, 50 - n % 30)) if encoded else np.full((28, 28), n, "u1").data
        number = {"index": n + 1} if split == "unlabelled" else {"label": n % len(classes)}
        return {feature: bytes(image), **number}

    def shard(split, index):
        name = f"{split}-{index:05d}-of-{files:05d}.tfrecord"
        examples = (example(split, n) for n in range(index, counts[split], files))
        return Shard(name, tfrecords.write(folder / name, examples))

    folder.mkdir(exist_ok=True)
    splits = {split: tuple(shard(split, index) for index in range(files)) for split in counts}
    image = Feature("bytes") if encoded else Feature("uint8", (28, 28, 1))
    Manifest("shades", {feature: image, "label": Feature("int64")}, classes, splits).write(folder)
    return folder


def unpack(job, workdir):
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(JOBS / job, workdir, ignore=skip)
    for included in job_file(job)["include"]:
        shutil.copytree(JOBS / job / included, workdir / Path(included).name, ignore=skip)
    return workdir


def environment(home, python=sys.executable, **variables):
    """Built from nothing, so that fixtures of any scope keep their children on loopback."""
    return {
        "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(home),
        "TMPDIR": str(home),
        "PYTHONUNBUFFERED": "1",
        **loopback.NO_PROBES,
        **loopback.DEAD_PROXY,
        **variables,
    }


@dataclass(frozen=True)
class Worker:
    process: subprocess.Popen
    home: Path

    @property
    def log(self):
        return (self.home / "log").read_text()

    @property
    def checkpoints(self):
        return sorted(path.name for path in (self.home / "checkpoints").glob("*"))

    @property
    def outputs(self):
        return self.home / "outputs"

    @property
    def metrics(self):
        return json.loads((self.outputs / "metrics.json").read_text())

    def has_printed(self, text):
        ended = self.process.poll() is not None
        assert text in self.log or not ended, self.log
        return text in self.log

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def exit_code(self):
        return self.process.wait()


@contextmanager
def running(job, folder, *arguments, data, hosts=1, prefix=(), python=sys.executable, **variables):
    """Yield the workers. `data` is one folder, or one for each. Reusing `folder` resumes."""
    command = f"{job_file(job)['run']} {shlex.join(arguments)}"
    with socket.create_server(("127.0.0.1", 0)) as spare:
        coordinator = f"127.0.0.1:{spare.getsockname()[1]}"
    workers = []
    try:
        for number in range(hosts):
            home = folder / f"worker-{number}"
            if not home.exists():
                unpack(job, home / "job")
            contract = {
                "TPUCTL_WORKER_ID": str(number),
                "TPUCTL_NUM_WORKERS": str(hosts),
                "TPUCTL_COORDINATOR": coordinator,
                "TPUCTL_DATA_URL": str(data[number] if isinstance(data, list) else data),
                "TPUCTL_CHECKPOINT_DIR": str(home / "checkpoints"),
                "TPUCTL_OUTPUT_DIR": str(home / "outputs"),
                "TPUCTL_SIZE": "v2-32",
                "TPUCTL_REHEARSAL": "1",
            }
            with (home / "log").open("w") as log:
                process = subprocess.Popen(
                    [*prefix, "bash", "-c", f"exec {command}"],
                    cwd=home / "job",
                    env=environment(home, python, **contract | variables),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            workers.append(Worker(process, home))
        yield workers
    finally:
        for worker in workers:
            if worker.process.poll() is None:
                worker.signal(signal.SIGKILL)
                worker.process.wait()
