"""Docker containers on the host: which one a process is in, who owns it, and how to stop it."""

import contextlib
import http.client
import json
import re
import socket
from dataclasses import dataclass
from pathlib import Path

_CGROUP = re.compile(rb"/docker[-/]([0-9a-f]{64})")
_GOOGLE_AGENT_NAME = re.compile(
    r"/(instance_agent|vbarcontrolagent|healthagent|monitoringagent"
    r"|(google-)?(runtime-monitor|collectd))"
)
_GOOGLE_IMAGES = "gcr.io/cloud-tpu-v2-images/"
_STOP_SECONDS = 15.0


def container_id(cgroup: bytes) -> str | None:
    """`cgroup` is the content of /proc/PID/cgroup."""
    found = _CGROUP.search(cgroup)
    return found[1].decode() if found else None


@dataclass(frozen=True)
class Container:
    root: Path
    id: str
    name: str = ""
    image: str = ""

    @classmethod
    def read(cls, root: Path, id: str) -> "Container":
        """From Docker's files, since its daemon may be slow or stuck."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            file = root / "var/lib/docker/containers" / id / "config.v2.json"
            config = json.loads(file.read_bytes())
            return cls(root, id, config["Name"], config["Config"]["Image"])
        return cls(root, id)

    @property
    def is_google_agent(self) -> bool:
        agent_image = re.match(rf"{re.escape(_GOOGLE_IMAGES)}[\w-]*agent", self.image)
        return bool(agent_image or _GOOGLE_AGENT_NAME.fullmatch(self.name))

    @property
    def is_google_container(self) -> bool:
        """Google's agents, and `tpu-runtime`, the pod server that runs TensorFlow's work."""
        pod_server = self.name == "/tpu-runtime"
        return self.is_google_agent or pod_server or self.image.startswith(_GOOGLE_IMAGES)

    def stop(self) -> None:
        """Stops it immediately. Unlike a signal, this also overrides its restart policy."""
        self._post("stop?t=0", _STOP_SECONDS)

    def wait(self) -> int:
        """Its exit code, or 0 if Docker cannot tell."""
        with contextlib.suppress(ValueError, KeyError):
            return int(json.loads(self._post("wait", None))["StatusCode"])
        return 0

    def _post(self, action: str, timeout: float | None) -> bytes:
        # Not the `docker` command, which as the agent's child would pass for one of the job's.
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(http.client.HTTPConnection("docker")) as connection,
        ):
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(timeout)
            connection.sock.connect(str(self.root / "run/docker.sock"))
            connection.request("POST", f"/containers/{self.id}/{action}")
            return connection.getresponse().read()
        return b""
