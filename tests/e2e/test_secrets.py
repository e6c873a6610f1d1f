"""A secret reaches a job on process hosts, and is to be found nowhere else."""

import base64
import contextlib
import hashlib
import json
import os
import time
import uuid
from pathlib import Path

import pytest

from support.executable import EMPTY_CLOUD, Tpuctl
from support.waiting import eventually
from tpuctl.config.settings import Settings
from tpuctl.protocol.bucket.store import Location
from tpuctl.session import Session

pytestmark = pytest.mark.slow

UP = ("up", "--zone", "us-central1-b", "--size", "v2-8", "--spot", "--tpu-only")
SCRIPT = """
    python3 -c 'import hashlib, os; print(hashlib.sha256(os.environb[b"HF_TOKEN"]).hexdigest())'
    echo "whole: $HF_TOKEN" >&2
    printf 'split: %s' "${HF_TOKEN:0:9}"
    touch "$NOTES/waiting"
    hold rest
    echo "${HF_TOKEN:9}"
"""


def files_in(folder):
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            # The hosts are at work, so a file may go at any moment.
            with contextlib.suppress(FileNotFoundError):
                if path.is_file() and not path.is_symlink():
                    found[str(path)] = path.read_bytes()
    return found


def cloud_of(tpuctl):
    state = tpuctl.simulator.state()
    exports = (line.removeprefix("export ") for line in tpuctl("sim", "env").stdout.splitlines())
    variables = {k: v.strip("'") for k, _, v in (line.partition("=") for line in exports)}
    settings = Settings(tpuctl.environment | variables, tpuctl.cwd)
    ((bucket, names),) = state["objects"].items()
    store = Session.open(settings, time).store(Location(bucket))
    return {
        "metadata": json.dumps(state).encode(),
        "history": json.dumps(tpuctl.simulator.history()).encode(),
        "notes": repr(store.entries("")).encode(),
        **{name: stored.data for name in names if (stored := store.read(name))},
    }


def test_a_job_sees_its_secret_and_nothing_else_holds_it(tmp_path, job):
    value = f"s3cret-{uuid.uuid4().hex}"
    with Tpuctl(tmp_path / "user") as tpuctl:
        tpuctl.environment["TPUCTL_SIM"] = "1"
        tpuctl(*UP)
        tpuctl.environment["HF_TOKEN"] = value

        run = tpuctl.start("run", job.write(SCRIPT), "--secret", "HF_TOKEN")
        run.until(lambda: job.noted("waiting"))
        places = {f"process {p.pid}": repr(p.info["cmdline"]).encode() for p in tpuctl.processes()}
        disk = files_in(tpuctl.host_folder(0))
        places |= {f"earlier {name}": data for name, data in disk.items()}
        job.release("rest")
        run.finish()
        places |= cloud_of(tpuctl) | files_in(tmp_path)
        tpuctl("down")
        places |= {f"later {name}": data for name, data in files_in(tmp_path).items()}

        assert hashlib.sha256(value.encode()).hexdigest() in run.stdout
        assert "whole: ***\nsplit: ***\n" in run.stdout
        masked = [name for name, data in places.items() if b"whole: ***" in data]
        assert any(name.startswith("runs/") for name in masked), "the bucket was not searched"
        assert any(b"$HF_TOKEN" in data for data in disk.values()), "the host was not searched"
        forms = (value[9:].encode(), base64.b64encode(value.encode()))
        assert [name for name, data in places.items() if any(f in data for f in forms)] == []
        assert tpuctl.simulator.state().items() >= EMPTY_CLOUD.items()


def test_without_secret_manager_a_token_in_env_still_arrives_and_is_masked(tmp_path, job):
    value = f"s3cret-{uuid.uuid4().hex}"
    with Tpuctl(tmp_path / "user") as tpuctl:
        tpuctl.environment["TPUCTL_SIM"] = "1"
        tpuctl(*UP)
        tpuctl.simulator.inject(kind="error", call="secretmanager.*", status=403, times=None)
        tpuctl.environment["HF_TOKEN"] = value
        job.release("rest")

        run = tpuctl("run", job.write(SCRIPT), "--env", "HF_TOKEN")

        assert "Secret Manager cannot be used" in run.stderr
        assert hashlib.sha256(value.encode()).hexdigest() in run.stdout
        assert "whole: ***" in run.stdout
        eventually(lambda: not any(value.encode() in data for data in cloud_of(tpuctl).values()))
