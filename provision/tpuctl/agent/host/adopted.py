"""A host of a TPU that tpuctl did not create. templates/adopted-host.sh installs the agent there.

Other people's files, processes and containers may be on it, and the agent leaves them alone.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tpuctl.agent.host.machine import WRAPPERS, Machine
from tpuctl.protocol.bucket.codec import decode
from tpuctl.protocol.hosts import HostConfig
from tpuctl.protocol.machine_spec import Provisioner

CONFIG_FILE = "opt/tpuctl/config.json"
_RESERVED = "reserved-paths"
"""In the agent's state. The script deletes what the job user has in them."""
_CONTAINERS = "var/lib/tpuctl/containers"
"""A file with the id of each container that a job has made. The script removes those containers."""
# Not a label, which `docker commit` would pass on to containers that others make from the image.
_DOCKER_WRAPPER = """\
#!/bin/sh
if grep -qs /tpuctl-agent.service /proc/self/cgroup && [ -w {folder} ]; then
    case "$1 $2" in 'container run' | 'container create') shift ;; esac
    case $1 in run | create)
        verb=$1
        shift
        set -- "$verb" --cidfile {folder}/"$(cat /proc/sys/kernel/random/uuid)" "$@"
    esac
fi
exec {docker} "$@"
"""


def is_adopted(root: Path) -> bool:
    return (root / CONFIG_FILE).exists()


def read_config(root: Path) -> HostConfig | None:
    """None on a machine that tpuctl created, whose config is in its metadata."""
    file = root / CONFIG_FILE
    return decode(HostConfig, file.read_bytes(), str(file)) if is_adopted(root) else None


def is_ours(machine: Machine, path: Path) -> bool:
    """Whether the agent may overwrite it, change its owner, or unmount what is there."""
    if not is_adopted(machine.root):
        return True
    file = machine.state / _RESERVED
    reserved = [machine.home, *(file.read_text().splitlines() if file.exists() else ())]
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(each)) for each in reserved)


def reserve(machine: Machine, path: Path) -> None:
    """Call it before putting a job's files or a mount at a path that the job has named."""
    if is_ours(machine, path):
        return
    if os.path.lexists(path) or not str(path).isprintable():
        raise OSError(
            f"{path} already exists on this adopted TPU, and tpuctl does not replace its owner's "
            "files. Use a new path, or one under ~"
        )
    with (machine.state / _RESERVED).open("a") as file:
        file.write(f"{os.path.realpath(path)}\n")


def wrap_docker(machine: Machine) -> None:
    """Docker does not record who made a container, so the `docker` on a job's PATH does."""
    wrapper = machine.root / WRAPPERS / "docker"
    docker = shutil.which("docker", path=machine.environment.get("PATH"))
    if docker and is_adopted(machine.root) and not wrapper.exists():
        folder = shlex.quote(str(machine.root / _CONTAINERS))
        draft = wrapper.with_suffix(".new")
        draft.write_text(_DOCKER_WRAPPER.format(folder=folder, docker=shlex.quote(docker)))
        draft.chmod(0o755)
        draft.replace(wrapper)


def made_by_a_job(root: Path, container_id: str | None) -> bool:
    for file in (root / _CONTAINERS).glob("*"):
        with contextlib.suppress(OSError):
            if file.read_text(errors="replace") == container_id:
                return True
    return False


def note_change(machine: Machine, name: str) -> None:
    """Tells the script that the agent has changed one of the owner's settings."""
    if is_adopted(machine.root):
        (machine.state / f"changed-{name}").touch()


def uninstall() -> None:
    """In a service of its own, since it stops the agent's."""
    subprocess.run(["systemctl", "start", "--no-block", "tpuctl-remove"], check=False)


def note_all_saved(root: Path) -> None:
    """As the agent exits. Without this, the script keeps the job user's files on the host."""
    with contextlib.suppress(OSError):
        (root / "run/tpuctl/all-saved").touch()


@dataclass(frozen=True)
class AdoptedMachines:
    """Implements `Machines` with no access to Google's APIs, whatever the record says."""

    uninstall: Callable[[], None]

    def delete_self(self) -> None:
        self.uninstall()

    def may_delete(self) -> None:
        return None

    def permitted(self, *permissions: str) -> list[str]:
        return []

    def delete_other(self, provisioner: Provisioner, zone: str, name: str) -> None:
        return None

    def instance_state(self, zone: str, name: str) -> None:
        return None

    def create_instance(self, zone: str, body: str) -> None:
        return None

    def last_activity(self, provisioner: Provisioner, zone: str, name: str) -> float:
        return 0.0
