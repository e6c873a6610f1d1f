"""Host blocks for ~/.ssh/config, which look up their machine at every connection."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.session import Session
from tpuctl.ssh import openssh
from tpuctl.ssh.identity import identity
from tpuctl.ssh.openssh import Alias

# Editors do not start from a shell. These name files and accounts, and hold no secret.
_FORWARDED_VARIABLES = (
    "CLOUDSDK_ACTIVE_CONFIG_NAME",
    "CLOUDSDK_CONFIG",
    "CLOUDSDK_CORE_ACCOUNT",
    "GOOGLE_APPLICATION_CREDENTIALS",
)
_CONNECT_SECONDS = 180


def alias(session: Session, cluster: str, worker: int | None) -> Alias:
    """The controller's, with no worker."""
    name = f"tpuctl.{cluster}.{'controller' if worker is None else worker}"
    return Alias(name, session.settings.home / "ssh" / session.cloud.project)


def config(session: Session, record: ClusterRecord, user: str, flags: Sequence[str]) -> str:
    spec, key = record.spec("tpu"), identity(session.settings.home).path
    workers = [*range(spec.hosts if spec else 0), *([None] if record.spec("vm") else [])]
    blocks = []
    for worker in workers:
        host = alias(session, record.name, worker)
        which = ["--controller"] if worker is None else ["--worker", str(worker)]
        proxy = _tpuctl(session, ["ssh", "--stdio", "--name", record.name, *which, *flags])
        options = host.options(user, key) | {
            # It rewrites the known_hosts file, which ssh reads only after the host has replied.
            "ProxyCommand": openssh.proxy_command(proxy),
            "ConnectTimeout": str(_CONNECT_SECONDS),
        }
        short = [f"tpuctl.{record.name}"] if worker == 0 else []
        blocks.append(openssh.block([*short, host.name], options))
    return "\n".join(blocks)


def _tpuctl(session: Session, words: Sequence[str]) -> str:
    settings, cloud = session.settings, session.cloud
    given = settings.environment
    variables = {name: given[name] for name in _FORWARDED_VARIABLES if given.get(name)}
    variables["TPUCTL_HOME"] = str(settings.home)
    # What a simulation prints must never lead to the real cloud, nor the other way about.
    variables["TPUCTL_SIM"] = settings.variable("TPUCTL_SIM")
    if cloud.acting_as:
        variables["TPUCTL_IMPERSONATE_SERVICE_ACCOUNT"] = cloud.acting_as
    start = "env"
    if gcloud := shutil.which("gcloud", path=given.get("PATH")):
        folder = str(Path(gcloud).parent)
        start += "" if folder in os.defpath.split(":") else f' PATH="$PATH":{shlex.quote(folder)}'
    program = [sys.executable, "-P", "-m", "tpuctl", "--project", cloud.project]
    line = [*(f"{name}={value}" for name, value in variables.items()), *program, *words]
    return f"{start} {shlex.join(line)}"
