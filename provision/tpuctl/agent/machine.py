"""This machine's folders, and how the root agent acts as the ordinary job user."""

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

USER = "tpuctl"


@dataclass(frozen=True)
class Machine:
    root: Path
    """"/" on a real host."""
    environment: Mapping[str, str]

    @property
    def state(self) -> Path:
        """The agent's own files."""
        return self.root / "var/lib/tpuctl"

    @property
    def home(self) -> Path:
        return self.root / "home" / USER

    @property
    def user_environment(self) -> dict[str, str]:
        return {
            "LANG": "C.UTF-8",
            **self.environment,
            "HOME": str(self.home),
            "USER": USER,
            "LOGNAME": USER,
        }

    def as_user(self, command: Sequence[str]) -> list[str]:
        # Unlike su and runuser, setpriv opens no PAM session, which would reset the unit's limits.
        return ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--init-groups", "--", *command]

    def give_to_user(self, folder: Path) -> None:
        subprocess.run(["chown", "-R", f"{USER}:", str(folder)], check=True, env=self.environment)
