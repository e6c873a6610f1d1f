"""On the controller VM: installs tpuctl from the bucket, and runs and restarts the controller."""

import contextlib
import logging
import shutil
import subprocess
import threading
import time
from typing import Literal

from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host.machine import Machine
from tpuctl.agent.run.packages import venv
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.hosts import HostConfig
from tpuctl.protocol.packages import for_uv

_TRIES_BEFORE_FAILED = 3
_PAUSE_SECONDS = 2.0
_HUNG_SECONDS = 600.0

log = logging.getLogger(__name__)


class ControllerService:
    def __init__(self, machine: Machine, config: HostConfig, bucket: Bucket) -> None:
        self._machine, self._config, self._bucket = machine, config, bucket
        self._folder = machine.state / "controller"
        self._venv = self._folder / "venv"
        self._alive = self._folder / "alive"
        self._log = self._folder / "controller.log"
        self._failures = 0
        self._problem = ""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._alive.unlink(missing_ok=True)
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def state(self) -> tuple[Literal["installing", "ready", "failed"], str]:
        if self._alive.exists():
            return ("failed", "the controller process is hung") if self._hung() else ("ready", "")
        return ("failed" if self._failures >= _TRIES_BEFORE_FAILED else "installing"), self._problem

    def _hung(self) -> bool:
        try:
            return time.time() > self._alive.stat().st_mtime + _HUNG_SECONDS
        except FileNotFoundError:
            return False

    def _keep_alive(self) -> None:
        while True:
            try:
                self._install()
                config = self._folder / "config.json"
                config.write_bytes(encode(self._config))
                program = (str(self._venv / "bin/python"), "-m", "tpuctl.cluster.controller")
                self._execute("the controller", *program, str(config), str(self._alive))
            except Unreachable as error:
                # A new IAM binding on the bucket takes minutes to work, so this is not a failure.
                log.warning("cannot fetch the controller yet: %s", error)
            except Exception as error:
                log.warning("%s", error)
                self._problem = str(error)
                self._failures = 1 if self._alive.exists() else self._failures + 1
            self._alive.unlink(missing_ok=True)
            time.sleep(_PAUSE_SECONDS * max(1, min(self._failures, 15)))

    def _install(self) -> None:
        installed = self._venv / "tpuctl-installed"
        if installed.exists():
            return
        prefix = paths.release(self._config.cluster_id)
        for entry in self._bucket.entries(prefix):
            self._bucket.download(entry.path, self._folder / entry.path.rpartition("/")[2])
        wheels = [f"./{wheel.name}" for wheel in self._folder.glob("tpuctl-*.whl")]
        if not wheels:
            raise Unreachable(f"{self._bucket.location.url(prefix)} has no tpuctl wheel")
        shutil.rmtree(self._venv, ignore_errors=True)
        root, environment = self._machine.root, self._machine.environment
        for step in venv.uv_steps(root, self._machine.index, self._folder):
            self._execute(step.what, *step.command)
        step = venv.venv_step(root, self._venv, environment, pip=False)
        self._execute(step.what, *step.command)
        uv = (str(root / venv.TOOLS / "uv"), "pip", "install", "--python", str(self._venv))
        install = (*uv, "--quiet", "--no-cache", "--no-deps")
        staged = ("--no-index", "--find-links", ".") * any(self._folder.glob("uv-*.whl"))
        pins = ("--only-binary", ":all:", "--requirement", "requirements.txt")
        self._execute("installing the controller's requirements", *install, *staged, *pins)
        self._execute("installing tpuctl", *install, "--no-index", "--reinstall", *wheels)
        installed.touch()

    def _execute(self, what: str, *command: str) -> None:
        with self._log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=for_uv({**self._machine.environment, **self._machine.index_login()}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        while (code := process.poll()) is None:
            if self._hung():
                process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_PAUSE_SECONDS)
        if code:
            last = " ".join(self._log.read_text(errors="replace").strip().splitlines()[-2:])
            raise OSError(f"{what} exited with code {code}: {last[-500:]}")
