"""Virtual environments, on images that may lack even the module that makes them."""

import base64
import hashlib
import html
import re
import subprocess
import sys
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

_LOGIN = "oauth2accesstoken"
_TIMEOUT = 60.0


@dataclass(frozen=True)
class PackageIndex:
    url: str
    token: Callable[[], str]

    def variables(self, *, logged_in: bool) -> dict[str, str]:
        url = self.url
        if logged_in and self._is_googles:
            url = url.replace("://", f"://{_LOGIN}:{quote(self.token(), safe='')}@", 1)
        return {"PIP_INDEX_URL": url, "UV_DEFAULT_INDEX": url}

    def fetch_pip(self, folder: Path) -> Path:
        """The newest wheel of pip that suits this Python. A wheel of pip can install itself."""
        page = f"{self.url.rstrip('/')}/pip/"
        wheels = sorted(_wheels(self._get(page).decode(errors="replace")))
        if not wheels:
            raise OSError(f"{page} has no wheel of pip, and this image has no pip of its own")
        address, _, digest = urljoin(page, wheels[-1][1]).partition("#sha256=")
        data = self._get(address)
        if digest and hashlib.sha256(data).hexdigest() != digest:
            raise OSError(f"{address} does not match its checksum")
        wheel = folder / urlsplit(address).path.rpartition("/")[2]
        folder.mkdir(parents=True, exist_ok=True)
        wheel.write_bytes(data)
        return wheel

    @property
    def _is_googles(self) -> bool:
        """Artifact Registry. No other server is ever shown the machine's token."""
        parts = urlsplit(self.url)
        return parts.scheme == "https" and (parts.hostname or "").endswith(".pkg.dev")

    def _get(self, url: str) -> bytes:
        request = urllib.request.Request(url)
        if self._is_googles and urlsplit(url)[:2] == urlsplit(self.url)[:2]:
            secret = base64.b64encode(f"{_LOGIN}:{self.token()}".encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {secret}")
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT) as reply:
                return bytes(reply.read())
        except OSError as error:
            raise OSError(f"cannot read {url}: {error}") from error


def _wheels(page: str) -> list[tuple[tuple[int, ...], str]]:
    found = []
    for tag in map(html.unescape, re.findall(r"<a\s[^<]*", page)):
        link = re.search(r"""href=["']([^"']*\bpip-([\d.]+)-py3-none-any\.whl[^"']*)""", tag)
        least = re.search(r"data-requires-python=[\"']\s*>=\s*3\.(\d+)", tag)
        too_new = least and int(least[1]) > sys.version_info.minor
        if link and not too_new and "data-yanked" not in tag:
            found.append((tuple(map(int, link[2].split("."))), link[1]))
    return found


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


def venv_steps(
    venv: Path, root: Path, environment: Mapping[str, str], index: PackageIndex | None
) -> Iterator[Step]:
    make, what = ["python3", "-m", "venv", str(venv)], "making the virtual environment"
    probe = ["python3", "-c", "import ensurepip"]
    if index is None:
        yield Step("installing python3-venv", ["bash", "-c", _ENSURE_VENV], needs_root=True)
    elif subprocess.run(probe, env=environment, capture_output=True).returncode:
        # A network with an index of its own may have no way to apt's mirrors.
        wheel = str(index.fetch_pip(root / "opt/tpuctl"))
        yield Step(what, [*make, "--without-pip"])
        pip = [str(venv / "bin/python"), f"{wheel}/pip"]
        yield Step("installing pip", [*pip, "install", "--quiet", "--no-index", wheel])
        return
    yield Step(what, make)


def activated(environment: dict[str, str], venv: Path) -> dict[str, str]:
    path = environment.get("PATH", "/usr/local/bin:/usr/bin:/bin")
    return {**environment, "VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}:{path}"}
