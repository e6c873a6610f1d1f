"""Virtual environments, on images that may lack even the module that makes them."""

from pathlib import Path

# A first boot runs apt by itself, so its lock is often taken. `update` also fails when any one
# of an old image's sources has lapsed, which need not stop the install.
ENSURE_VENV = """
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


def activated(environment: dict[str, str], venv: Path) -> dict[str, str]:
    path = environment.get("PATH", "/usr/local/bin:/usr/bin:/bin")
    return {**environment, "VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}:{path}"}
