"""When a setup runs again on the same host, and what it then installs, with the real installers."""

import contextlib
import itertools
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from support.snapshot_hosts import texts
from support.wheels import UV, wheel
from tpuctl.agent.run.context import AttemptContext
from tpuctl.agent.run.packages import install
from tpuctl.agent.run.prepare import prepare
from tpuctl.agent.run.runtime.host import HostRuntime
from tpuctl.agent.run.saving.attempt_files import AttemptFiles
from tpuctl.agent.run.workspace import Workspace
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.setup_cache_key import may_uninstall
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.runs.records import Copy

pytestmark = pytest.mark.slow

BACKEND = """
import os, shutil
def build_wheel(folder, *_, **__):
    return os.path.basename(shutil.copy({built!r}, folder))
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


class Host:
    def __init__(self, gang, first, folder):
        self.gang, self.first, self.numbers = gang, first, itertools.count(1)
        self.machine, self.bucket, self.count = first.space.machine, first.bucket, folder / "count"
        self.code = {}

    def run(self, setup, **fields):
        """Prepare a run, and return whether its setup ran."""
        number, setup = next(self.numbers), f"touch {self.count}\n{setup}"
        bundle = Bundle.of({}, {name: text.encode() for name, text in self.code.items()})
        path = f"{paths.CODE}{bundle.digest}.tar.gz"
        bundle.write(archive := self.count.with_name("code.tar.gz"))
        self.gang.cloud.sleep(2)
        self.bucket.write(path, archive.read_bytes())
        fields |= {"number": number, "setup": setup, "bundle": path}
        request = replace(
            self.gang.request, setup_uninstalls=may_uninstall(setup, bundle), **fields
        )
        self.space = Workspace(self.machine, self.first.space.me, request, 1)
        context = AttemptContext(self.space, self.bucket)
        self.count.unlink(missing_ok=True)
        files = AttemptFiles(self.space, self.bucket, self.gang.cloud, lambda _: None)
        with contextlib.closing(files):
            prepare(context, HostRuntime(context), files, lambda: None)
        return self.count.exists()

    def python(self, source):
        return subprocess.check_output([self.space.venv / "bin/python", "-c", source], text=True)


@pytest.fixture
def host(gang, new_host, tmp_path, monkeypatch):
    def make_environment(context):
        venv = ("venv", "--clear", "--python", sys.executable, context.space.venv)
        subprocess.run([*UV, *venv], check=True)

    monkeypatch.setattr(install, "make_environment", make_environment)
    (tmp_path / "shims/uv").symlink_to(UV[0])
    return Host(gang, new_host(gang.request), tmp_path)


def uv_pip(*commands):
    return "\n".join(f"uv --offline --no-config pip {each}" for each in commands)


def test_it_installs_only_the_difference(host, tmp_path):
    setup = uv_pip(f"install --no-index -f {wheel(tmp_path, 'vision').parent} vision")
    host.run(setup)
    (kept := next(host.space.venv.glob("lib/*/site-packages/vision")) / "__init__.py").unlink()

    assert host.run(setup, setup_key="after") and not kept.exists()


def test_a_package_that_replaces_another_with_the_same_files_stays_whole(host, tmp_path):
    """As opencv-python-headless replaces opencv-python."""
    for name in ("full", "headless"):
        wheel(tmp_path, name, module="vision")
    add = f"install --no-index -f {tmp_path}"
    setup = uv_pip(f"{add} full", "uninstall full", f"{add} headless")

    assert host.run(setup) and host.run(setup, setup_key="after")

    assert host.python("from vision import VERSION; print(VERSION)") == "1.0\n"


def test_pip_installs_a_rebuilt_wheel_of_the_same_version(host, tmp_path):
    file = wheel(tmp_path, "vision")
    setup = f'{sys.executable} -m pip --python "$VIRTUAL_ENV/bin/python" install --no-index {file}'

    for build in ("first", "second"):
        wheel(tmp_path, "vision", code=f"print({build!r})", module=build)
        host.run(setup, setup_key=build)

    assert host.python("import second") == "second\n"
    assert not list(host.space.venv.glob("lib/*/site-packages/first/*.py"))


def test_a_build_that_the_setup_installs_only_once_stays(host, tmp_path):
    setup = "[ -e ~/done ] || " + uv_pip(f"install {wheel(tmp_path, 'vision')}") + "; touch ~/done"

    assert host.run(setup) and host.run(setup, setup_key="after")

    assert host.python("import vision, importlib.metadata as m; print(m.version('vision'))")


def test_uv_builds_a_folder_again_though_its_project_file_is_the_same(host, tmp_path):
    backend = BACKEND.format(built=str(wheel(tmp_path, "vision")))
    host.code = {"lib/pyproject.toml": PROJECT, "lib/backend.py": backend, "needs.txt": "./lib"}

    for build in ("first", "second"):
        wheel(tmp_path, "vision", code=f"print({build!r})")
        host.run(uv_pip("install -r needs.txt"), setup_key=build)

    assert host.python("import vision") == "second\n"


def test_it_puts_back_a_package_that_a_job_has_replaced(host, tmp_path):
    wheel(tmp_path, "vision"), wheel(tmp_path, "vision", "2.0"), wheel(tmp_path, "extra")
    add = f"install --no-index -f {tmp_path}"
    host.run(setup := uv_pip(f"{add} vision==1.0"))

    for installed_by_job, repeats in (("extra", False), ("vision==2.0", True)):
        subprocess.run(
            [*UV, "pip", *add.split(), "-p", host.space.venv, installed_by_job], check=True
        )
        assert host.run(setup) == repeats

    assert host.python("from vision import VERSION; print(VERSION)") == "1.0\n"


@pytest.mark.parametrize(
    ("setup", "repeats"),
    [
        ("cat train.py ~/data/a; touch new lib/new ~/data/new; ln -f train.py link", False),
        ("echo patched >train.py", True),
        ("mv train.py renamed.py", True),
        ("chmod +x train.py", True),
        ("rm -r lib", True),
        ("echo patched >~/data/a", True),
        ("echo patched >~/lib/util.py", True),
        ('echo seed >"$TPUCTL_CHECKPOINT_DIR/first"', True),
        ('mkdir "$TPUCTL_OUTPUT_DIR/plots"', True),
    ],
)
def test_it_is_repeated_if_the_next_attempt_undoes_its_work(host, setup, repeats):
    host.code = {"train.py": "written", "lib/util.py": "written"}
    host.bucket.write("data/a", b"a")
    copies = (Copy("~/data", "gs://shelf/data"), Copy("~/lib", "lib"))

    assert [host.run(setup, copies=copies) for _ in range(3)] == [True, repeats, repeats]


def test_it_is_repeated_after_another_setup_and_after_a_reboot(host):
    first, other = "echo first >~/data", "echo other >~/data"

    assert [host.run(each) for each in (first, first, other, first)] == [True, False, True, True]
    shutil.rmtree(host.machine.root / "run")
    assert [host.run(first), host.run(first)] == [True, False]


def test_it_is_repeated_for_other_copies_and_those_replace_the_earlier_ones(host):
    for name in ("v1/a", "v1/old", "v2/a"):
        host.bucket.write(name, name.encode())
    host.code = {"lib/kept.py": "", "lib/gone.py": ""}

    def run(version):
        copies = (Copy("~/in/data", f"gs://shelf/{version}"), Copy("~/in/lib", "lib"))
        return host.run("mkdir clone; cp ~/in/data/a clone", copies=copies)

    assert [run("v1"), run("v1")] == [True, False]
    (host.machine.home / "in/data/own").write_text("of the job")
    del host.code["lib/gone.py"]
    assert [run("v2"), run("v2")] == [True, False]
    host.bucket.write("v2/a", b"rewritten")
    assert run("v2")

    assert (host.space.code / "clone/a").read_text() == "rewritten"
    expected = {"data/a": "rewritten", "data/own": "of the job", "lib/kept.py": ""}
    assert texts(host.machine.home / "in") == expected


def test_a_copied_file_may_become_a_folder_and_a_file_again(host):
    for name in ("lib/part", "lib/part/inner", "lib/part"):
        host.code = {name: name}
        host.run("", copies=(Copy("~/lib", "lib"),))

        assert texts(host.machine.home / "lib") == {name.removeprefix("lib/"): name}
