"""Virtual environments, on images that may lack even the module that makes them."""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tpuctl.agent.machine import Machine

# A first boot runs apt by itself, so its lock is often taken. `update` also fails when any one
# of an old image's sources has lapsed, which need not stop the install.
_ENSURE_VENV = """
python3 -c 'import ensurepip' 2>/dev/null && exit
echo 'tpuctl: installing python3-venv'
export DEBIAN_FRONTEND=noninteractive
for _ in 1 2 3 4 5 6; do
    apt-get -o DPkg::Lock::Timeout=300 update >/dev/null
    apt-get -o DPkg::Lock::Timeout=300 install -y python3-venv >/dev/null && exit
    sleep 10
done
exit 1
"""


class Step(NamedTuple):
    what: str
    command: list[str]
    needs_root: bool = False


def venv_steps(machine: Machine, venv: Path) -> Iterator[Step]:
    make, what = ["python3", "-m", "venv", str(venv)], "making the virtual environment"
    probe = ["python3", "-c", "import ensurepip"]
    if machine.index is None:
        yield Step("installing python3-venv", ["bash", "-c", _ENSURE_VENV], needs_root=True)
    elif subprocess.run(probe, env=machine.environment, capture_output=True).returncode:
        # A network with an index of its own may have no way to apt's mirrors.
        wheel = str(machine.index.fetch_pip(machine.root / "opt/tpuctl"))
        yield Step(what, [*make, "--without-pip"])
        pip = [str(venv / "bin/python"), f"{wheel}/pip"]
        yield Step("installing pip", [*pip, "install", "--quiet", "--no-index", wheel])
        return
    yield Step(what, make)


def activated(environment: dict[str, str], venv: Path) -> dict[str, str]:
    path = environment.get("PATH", "/usr/local/bin:/usr/bin:/bin")
    return {**environment, "VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}:{path}"}
