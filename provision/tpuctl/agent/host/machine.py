"""This machine's folders, and how the root agent acts as the ordinary job user."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuctl.agent.host.package_index import PackageIndex

USER = "tpuctl"
OWNER = f"{USER}:{USER}"
"""Of a job's files. Without the second name, chown would give them the logins' group."""
_NOGROUP = 65534
WRAPPERS = "opt/tpuctl/wrappers"
"""First on a job's PATH. Only an adopted host has this folder."""
# Not all of the file: a TensorFlow image's variables would give the TPU to a TensorFlow beside JAX.
_IMAGE_SETTING = re.compile(
    r"""(?m)^(?:export )?((?:GCS|CLOUDSDK)_\w+|(?i:(?:https?|no)_proxy))=(["']?)(.*)\2 *$"""
)


@dataclass(frozen=True)
class Machine:
    root: Path
    """On a real host, /."""
    environment: Mapping[str, str]
    index: PackageIndex | None = None

    @property
    def state(self) -> Path:
        """The agent's own files."""
        return self.root / "var/lib/tpuctl"

    @property
    def pins(self) -> Path:
        """Copies of, or hard links to, the run's files that are being uploaded."""
        return self.state / "pins"

    @property
    def home(self) -> Path:
        return self.root / "home" / USER

    @property
    def user_environment(self) -> dict[str, str]:
        return {
            "LANG": "C.UTF-8",
            **_image_settings(self.root),
            **self.environment,
            **(self.index.variables(logged_in=False) if self.index else {}),
            "HOME": str(self.home),
            "USER": USER,
            "LOGNAME": USER,
        }

    def index_login(self) -> dict[str, str]:
        """For installing only, since a job that prints its variables would log the token."""
        return self.index.variables(logged_in=True) if self.index else {}

    def as_user(self, command: Sequence[str]) -> list[str]:
        # Unlike su and runuser, setpriv opens no PAM session, which would reset the unit's limits.
        return ["setpriv", f"--reuid={USER}", f"--regid={USER}", _other_groups(), "--", *command]

    def chown_to_user(self, folder: Path) -> None:
        subprocess.run(["chown", "-R", OWNER, str(folder)], check=True, env=self.environment)

    def mounts_under(self, folder: Path) -> list[Path]:
        """Innermost first."""
        try:
            rows = Path("/proc/self/mounts").read_bytes().splitlines()
        except FileNotFoundError:
            return []
        # Spaces and the like are written in octal.
        names = (re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), r.split()[1]) for r in rows)
        points = (Path(os.fsdecode(name)) for name in names)
        # Not Path.resolve, which raises at a dead mount.
        top = os.path.realpath(folder)
        return sorted((p for p in points if p.is_relative_to(top)), reverse=True)

    def unmount_under(self, folder: Path) -> None:
        for point in self.mounts_under(folder):
            subprocess.run(["umount", "--lazy", str(point)], check=True, env=self.environment)


def _other_groups() -> str:
    """Not --init-groups, which adds the logins' group. A job's `cp -a` would keep it on copies."""
    groups = sorted(set(os.getgrouplist(USER, _NOGROUP)) - {_NOGROUP})
    return f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"


def _image_settings(root: Path) -> dict[str, str]:
    """A login gets /etc/environment from PAM, and a service does not get it at all."""
    try:
        text = (root / "etc/environment").read_text(errors="replace")
    except OSError:
        return {}
    return {name: value for name, _, value in _IMAGE_SETTING.findall(text)}
