"""A host whose image lacks ensurepip, in a network with an index of its own and no apt mirror."""

import ensurepip
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tpuctl.agent.machine import Machine
from tpuctl.agent.run.venv import PackageIndex
from tpuctl.sim.server import HttpServer
from tpuctl.sim.wire import Response


def serving(name, data, digest=None):
    link = f"../../files/{name}#sha256={digest or hashlib.sha256(data).hexdigest()}"
    page = f"""<a href="/files/pip-9.0-py3-none-any.whl">old</a><a href="{link}">it</a>
        <a href="/files/pip-98.0-py3-none-any.whl" data-yanked="">withdrawn</a>
        <a data-requires-python="&gt;=3.99" href="/files/pip-99.0-py3-none-any.whl">new</a>"""
    files = {"/simple/pip/": page.encode(), f"/files/{name}": data}

    def serve(request):
        assert "authorization" not in request.headers
        return (
            Response(200, {}, files[request.target]) if request.target in files else Response(404)
        )

    return HttpServer(serve)


@pytest.mark.slow
def test_pip_is_installed_from_the_index_alone(tmp_path):
    wheels = [Path(ensurepip.__file__).with_name("_bundled"), Path("/usr/share/python-wheels")]
    wheel = next(found for folder in wheels for found in folder.glob("pip-*.whl"))
    python = tmp_path / "python3"
    python.write_text(f'#!/bin/sh\n[ "$1" = -c ] && exit 1\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}:/usr/bin:/bin"}

    with serving(wheel.name, wheel.read_bytes()) as server:
        machine = Machine(tmp_path, environment, PackageIndex(f"{server.url}/simple", str))
        for step in machine.venv_steps(tmp_path / "venv"):
            assert not step.needs_root
            subprocess.run(step.command, env=environment, check=True)

    said = subprocess.check_output([tmp_path / "venv/bin/pip", "--version"], text=True)
    assert said.startswith(f"pip {wheel.name.split('-')[1]} from {tmp_path}")


def test_a_wheel_that_fails_its_checksum_is_not_kept(tmp_path):
    with (
        serving("pip-25.0-py3-none-any.whl", b"damaged", digest="00") as server,
        pytest.raises(OSError, match="checksum"),
    ):
        PackageIndex(f"{server.url}/simple/", str).fetch_pip(tmp_path)

    assert list(tmp_path.iterdir()) == []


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
