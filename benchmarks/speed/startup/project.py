"""A user with a JAX project, empty hosts, and the commands that each side runs on them."""

import contextlib
import dataclasses
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchmarks.speed.rig import TPU_VM, ZONE, Rig, rig
from benchmarks.speed.startup import index
from benchmarks.speed.timing import until
from tpuctl.sim.guest import Guest
from tpuctl.sim.hosts.process import ProcessHosts

SIZE = "v3-8"
PIP, UV = "pip install --quiet -r requirements.txt", "uv pip install --quiet -r requirements.txt"
_PYTHON = Path(sys.base_prefix, "bin/python3")
_KEY = ".ssh/key"
_NO_PIP_SETTINGS = "export PIP_CONFIG_FILE=/dev/null"


class EmptyHosts(ProcessHosts):
    """A TPU host has a bare Python and no uv. It notes when it booted."""

    def boot(self, guest: Guest) -> None:
        if guest.chips:
            (self.folder.parent / "booted").write_text(str(time.time()))
        if guest.chips and (script := guest.attributes.get("startup-script")):
            shim = shlex.quote(f'#!/bin/sh\n{_NO_PIP_SETTINGS}\nexec {_PYTHON} "$@"\n')
            swap = f'printf %s {shim} >"$TPUCTL_ROOT/sbin/python3"\n'
            # The simulator's stand-in for uv calls pip.
            swap += 'rm "$TPUCTL_ROOT/opt/tpuctl/bin/uv" "$TPUCTL_ROOT/sbin/uv"\n'
            attributes = {**guest.attributes, "startup-script": swap + script}
            guest = dataclasses.replace(guest, attributes=attributes)
        super().boot(guest)


@dataclass(frozen=True)
class Project:
    rig: Rig
    index_url: str
    megabytes: int

    @property
    def booted_at(self) -> float:
        return float((self.rig.hosts.parent / "booted").read_text())

    def write_job(self, setup: str, seconds: float) -> None:
        train = self._train("python", "$TPUCTL_CHECKPOINT_DIR")
        (self.rig.user.work / "job.yaml").write_text(
            f"python: '{sys.version_info.major}.{sys.version_info.minor}'\n"
            f"envs: {{PIP_INDEX_URL: '{self.index_url}', PIP_CONFIG_FILE: /dev/null}}\n"
            f"setup: {setup}\nrun: {train} {seconds}\n"
        )

    def first_step(self, *, resumed: bool) -> float:
        """Wait for the job's next note, and return its time."""
        until(lambda: self._note.exists() and self._note.read_text().endswith("\n"))
        at, did_resume = self._note.read_text().split()
        self._note.unlink()
        assert did_resume == str(resumed)
        return float(at)

    def copy_code(self) -> None:
        files = ("train.py", "requirements.txt")
        self.rig.user.gcloud(*TPU_VM, "scp", *self._reach("--scp-flag=-P"), *files, "you@plain:")

    def train_by_hand(self, install: str, restore: str = "true", then: str = "true") -> None:
        """On the slice `plain`, in one SSH session."""
        create = f"{_PYTHON} -m venv env && . env/bin/activate"
        if install == UV:
            create = (
                f"PIP_REQUIRE_VIRTUALENV=0 {_PYTHON} -m pip install -q --target tools uv && "
                f"PATH=$PATH:$PWD/tools/bin && uv venv -q -p {_PYTHON} env && . env/bin/activate"
            )
        settings = f"export PIP_INDEX_URL={self.index_url} UV_DEFAULT_INDEX={self.index_url}"
        train = self._train("python", "checkpoint")
        steps = (_NO_PIP_SETTINGS, settings, create, install, "mkdir checkpoint", restore, train)
        ssh = (*TPU_VM, "ssh", "you@plain", *self._reach("--ssh-flag=-p "))
        self.rig.user.gcloud(*ssh, "--command", " && ".join((*steps, then)))

    def _reach(self, port_flag: str) -> tuple[str, ...]:
        config = next(self.rig.hosts.glob("plain*/etc/ssh/sshd_config")).read_text()
        port = config.partition("Port ")[2].split()[0]
        return f"--zone={ZONE}", f"--ssh-key-file={self.rig.user.home / _KEY}", port_flag + port

    @property
    def gcloud_on_host(self) -> str:
        """It logs in through the host's own metadata server, so its network is the host's."""
        kept = ("CLOUDSDK_API_ENDPOINT", "CLOUDSDK_COMPONENT", "CLOUDSDK_CORE_DISABLE")
        settings = (f"{k}={v}" for k, v in self.rig.user.environment.items() if k.startswith(kept))
        return shlex.join(["env", *settings, str(shutil.which("gcloud"))])

    @property
    def _note(self) -> Path:
        return self.rig.hosts.parent / "first-step"

    def _train(self, python: str, checkpoints: str) -> str:
        return f'{python} train.py "{checkpoints}" {self.megabytes} {self._note}'


@contextlib.contextmanager
def project(folder: Path, latencies: Mapping[str, float], megabytes: int) -> Iterator[Project]:
    with index.serve() as server:
        url = f"{server.url}/simple/"
        # Process hosts take their index from this process.
        own = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        with (
            mock.patch.dict(os.environ, own | {"PIP_INDEX_URL": url}, clear=True),
            rig(folder, latencies, distant=True, kind=EmptyHosts) as it,
        ):
            it.sim.set_quota(SIZE, 64)
            it.user.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", it.user.home / _KEY)
            shutil.copy(Path(__file__).with_name("train.py"), it.user.work)
            (it.user.work / "requirements.txt").write_text("\n".join(index.REQUIREMENTS))
            yield Project(it, url, megabytes)
