"""Stages tpuctl for the controller, as a wheel rebuilt from the files that are running now."""

import base64
import functools
import hashlib

from tpuctl import __version__
from tpuctl.assets import PACKAGE, TEMPLATES
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store
from tpuctl.resources.bootstrap import zipped

WHEEL_NAME = f"tpuctl-{__version__}-py3-none-any.whl"
REQUIREMENTS = TEMPLATES / "controller-requirements.txt"
PYTHON = "3.13"
"""That of the controller's image."""

_LAPTOP_ONLY = ("cli", "data", "jobs", "sim", "simulation", "testing.py")


def stage(store: Store, cluster_id: str) -> None:
    prefix = paths.release(cluster_id)
    if not store.entries(f"{prefix}tpuctl-"):
        # The wheel goes last, since the agent takes it as the sign that all is there.
        store.write(prefix + "requirements.txt", REQUIREMENTS.read_bytes())
        store.write(prefix + WHEEL_NAME, wheel())


@functools.cache
def wheel() -> bytes:
    files = {
        f"tpuctl/{source.relative_to(PACKAGE).as_posix()}": source.read_bytes()
        for source in PACKAGE.rglob("*.py")
        if source.relative_to(PACKAGE).parts[0] not in _LAPTOP_ONLY
    }
    files["tpuctl/templates/startup.sh"] = (TEMPLATES / "startup.sh").read_bytes()
    info = f"tpuctl-{__version__}.dist-info"
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: tpuctl\nVersion: {__version__}\nRequires-Python: >=3.11\n"
    ).encode()
    files[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: tpuctl\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*sorted(rows), f"{info}/RECORD,,\n"]).encode()
    return zipped(files)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
