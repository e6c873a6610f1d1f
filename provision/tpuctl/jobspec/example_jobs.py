"""The example jobs that are bundled with tpuctl, and their own help."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass

from tpuctl.assets import JOBS
from tpuctl.config.text import nearest
from tpuctl.errors import BadInput, TpuctlError
from tpuctl.jobspec.job import Job, bundled_names
from tpuctl.jobspec.resolve import resolve


@dataclass(frozen=True)
class BundledJob:
    name: str
    data: str
    description: str


def describe(name: str) -> BundledJob:
    job = _job(name)
    return BundledJob(name, job.data, job.description)


def help_of(name: str) -> str:
    """From the script itself, which loads no training framework until it has read its flags."""
    script = next(word for word in shlex.split(_job(name).command) if word.endswith(".py"))
    path = os.pathsep.join(filter(None, (str(JOBS), os.environ.get("PYTHONPATH"))))
    result = subprocess.run(
        [sys.executable, "-B", script, "--help"],
        cwd=JOBS / name,
        env={**os.environ, "PYTHONPATH": path, "PYTHONUTF8": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if result.returncode:
        raise TpuctlError(
            f"Could not get the help of {name}.",
            cause=result.stderr.strip().rpartition("\n")[2],
            remedy="Reinstall tpuctl.",
        )
    return result.stdout


def _job(name: str) -> Job:
    if name not in (names := bundled_names()):
        suggestion = nearest(name, names)
        raise BadInput(
            f"There is no example job {name!r}.",
            cause=f"The example jobs are: {', '.join(names)}.",
            remedy=f"Did you mean {suggestion}?" if suggestion else "`tpuctl jobs` describes them.",
        )
    return resolve(JOBS / name, (), JOBS)
