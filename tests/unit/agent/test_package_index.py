"""A host in a network with an index of its own, and no apt mirror."""

import hashlib
import io
import platform
import zipfile

import pytest

from tpuctl.agent.host.machine import Machine
from tpuctl.agent.host.package_index import PackageIndex
from tpuctl.agent.run.packages.venv import TOOLS, uv_steps
from tpuctl.protocol.packages import UV_VERSION
from tpuctl.sim.server import HttpServer
from tpuctl.sim.wire import Response

TAIL = f"py3-none-manylinux_2_17_{platform.machine()}.manylinux2014_{platform.machine()}.whl"


def serving_uv(digest=None):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        for program in ("uv", "uvx"):
            wheel.writestr(f"uv-{UV_VERSION}.data/scripts/{program}", program)
    name, digest = f"uv-{UV_VERSION}-{TAIL}", digest or hashlib.sha256(data.getvalue()).hexdigest()
    page = f"""<a href="/files/uv-{UV_VERSION}-py3-none-win_amd64.whl">another system</a>
        <a href="/files/uv-99.0-{TAIL}">later</a>
        <a href="../../files/{name}#sha256={digest}">it</a>"""
    files = {"/simple/uv/": page.encode(), f"/files/{name}": data.getvalue()}

    def serve(request):
        assert "authorization" not in request.headers
        return (
            Response(200, {}, files[request.target]) if request.target in files else Response(404)
        )

    return HttpServer(serve)


def test_uv_is_installed_from_the_index_alone(tmp_path):
    with serving_uv() as server:
        commands = list(uv_steps(tmp_path, PackageIndex(f"{server.url}/simple", str), tmp_path))

    assert commands == []
    assert {file.name: file.read_text() for file in (tmp_path / TOOLS).iterdir()} == {
        "uv": "uv",
        "uvx": "uvx",
    }


def test_a_wheel_that_fails_its_checksum_is_not_kept(tmp_path):
    with serving_uv(digest="00") as server, pytest.raises(OSError, match="checksum"):
        list(uv_steps(tmp_path, PackageIndex(f"{server.url}/simple/", str), tmp_path))

    assert list((tmp_path / TOOLS).iterdir()) == []


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://us-python.pkg.dev/p/r/simple/", True),
        ("http://us-python.pkg.dev/p/r/simple/", False),
        ("https://us-python.pkg.dev.example.com/simple/", False),
        ("https://example.com/us-python.pkg.dev", False),
    ],
)
def test_only_artifact_registry_is_shown_the_token_and_only_for_installing(tmp_path, url, shown):
    machine = Machine(tmp_path, {}, PackageIndex(url, lambda: "SECRET"))

    assert ("SECRET" in machine.index_login()["PIP_INDEX_URL"]) == shown
    assert machine.user_environment["PIP_INDEX_URL"] == url
