"""Requirements that cannot be installed are found before a TPU bills, by the real uv."""

import json
import subprocess
import sys
import tarfile

import pytest

from guest.packages import Index
from support.wheels import wheel
from tpuctl.protocol.packages import UV_VERSION
from tpuctl.sim.server import HttpServer
from tpuctl.sim.wire import Response

pytestmark = pytest.mark.slow

LAUNCH = "launch --size v2-8 --zone us-central1-f --tpu-only"
PROJECT = '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = {}\n'
SOURCES = PROJECT.format(["common"]) + "[tool.uv.sources]\n"


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index", tmp_path / "none") as index:
        wheel(index.folder, "old", "1.0")
        wheel(index.folder, "new", "2.0", python=">=3.12")
        wheel(index.folder, "needs-old", requires=["old<1"])
        wheel(index.folder, "windows", tag="py3-none-win_amd64")
        wheel(index.folder, "torch", "2.9.0")
        wheel(index.folder, "torch-xla", "2.9.0")
        wheel(index.folder, "jax", "0.6.2", ["libtpu; extra == 'tpu'"])
        wheel(index.folder, "lightning", requires=["torch"])
        (index.folder / "source_only-1.0.tar.gz").write_bytes(b"never opened")
        built = wheel(index.folder, "frozen", "2.3", python=">=3.11", tag="cp312-none-any")
        (index.folder / "frozen-2.3.tar.gz").write_bytes(b"never opened")
        index.pythons = dict.fromkeys((built.name, "frozen-2.3.tar.gz"), ">=3.11")
        wheel(index.folder, "patched", python=">=3.10.2")
        yield index


@pytest.fixture
def launch(tpuctl, index):
    def launch(files, more="--dry-run"):
        folder = tpuctl.folder / "job"
        for name, text in {"a.py": "", **files}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        job = folder if "job.yaml" in files else folder / "a.py"
        return tpuctl(f"{LAUNCH} {job} --pip-index-url {index.simple} --json {more}")

    return launch


def job_file(setup):
    return {"job.yaml": json.dumps({"setup": setup, "run": "python a.py"})}


def said(result):
    return " ".join((result.out + result.err).split())


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"requirements.txt": "old\nnunpy"}, "nunpy was not found"),
        ({"requirements.txt": "old==9"}, "no version of old==9"),
        ({"requirements.txt": "-r more.txt", "more.txt": "needs-old"}, "old<1"),
        ({"requirements.txt": "windows"}, "matching platform"),
        ({"requirements.txt": "source-only\nnunpy"}, "nunpy was not found"),
        ({"requirements.txt": "source-only==2"}, "no version of source-only==2"),
        ({"requirements.txt": "frozen==2.3", ".python-version": "3.10"}, "(>=3.10) does not"),
        ({"pyproject.toml": SOURCES + 'common = {path = "../c"}'}, "common is in ../c, which is"),
        ({"pyproject.toml": SOURCES + "common = {workspace = true}"}, "common is in a workspace"),
        ({"requirements.txt": "new", ".python-version": "3.11"}, "resolve for Python 3.11"),
        ({"requirements.txt": "old\nw @ file:///build/w_17/work"}, "line 2: /build/w_17/work"),
        ({"requirements.txt": "old=1.0=py_0"}, "line 1: 'old=1.0=py_0' is not a valid requirement"),
        ({"requirements.txt": f"old ghp_{'a1B2' * 9}"}, "line 1: it is not a valid requirement"),
        ({"requirements.txt": "-e ../sibling"}, "../sibling is not among the job's uploaded files"),
        ({"pyproject.toml": '[project]\nname="a"\ndependencies=["nunpy"]'}, "nunpy"),
        (job_file("sudo apt-get update\npip install -qU old\npip install nunpy"), "nunpy"),
        (job_file("pip install -r reqs.txt"), "reqs.txt is not among the job's uploaded files"),
        ({**job_file("bash s.sh"), "s.sh": "set -eu\npython -m pip install old==9"}, "old==9"),
        ({"requirements.txt": "lightning"}, "PyTorch without torch_xla"),
        ({"requirements.txt": "jax"}, "libtpu was not found"),
        ({"a.py": "import torch"}, "PyTorch without torch_xla"),
    ],
)
def test_it_is_refused_and_nothing_is_made(tpuctl, launch, files, says):
    with tpuctl.unchanged():
        result = launch(files, more="")

    assert result.code == 2
    assert says in said(result)


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "old\nsource-only\nwindows; sys_platform == 'win32'"},
        {"requirements.txt": "mine @ git+https://example.com/mine\nmine"},
        {"requirements.txt": "lightning\ntorch_xla"},
        {"requirements.txt": "torch", "a.py": "os.system('pip install torch_xla')"},
        {"requirements.txt": "patched", ".python-version": "3.10"},
        {"pyproject.toml": '[tool.poetry.dependencies]\nold = ">=1 <2"'},
        {"job.yaml": "framework: tensorflow\nsetup: pip install torch\nrun: python a.py"},
        job_file("pip install nunpy || true"),
        {"job.yaml": "envs: {PKG: old}\nsetup: pip install ${PKG:-new}\nrun: python a.py"},
        job_file("git clone https://example.com/a && pip install -r a/requirements.txt"),
        job_file("cd lib; pip install -r requirements.txt"),
        job_file("pip install /usr/share/tpu/tensorflow-2.18.0-cp310-cp310-linux_x86_64.whl"),
        job_file("pip config set global.index-url https://example.com\npip install mine"),
        {**job_file("pip install ./lib; pip install mine"), "lib/setup.py": "raise SystemExit"},
    ],
)
def test_what_may_well_install_is_let_through(launch, files):
    assert launch(files).code == 0


@pytest.mark.parametrize(
    ("name", "env"), [("torch", "PJRT_DEVICE=CPU"), ("jax", "JAX_PLATFORMS=cpu")]
)
def test_the_cpu_may_be_used_on_purpose(launch, name, env):
    assert launch({"requirements.txt": name}, f"--dry-run --env {env}").code == 0


def test_a_requirement_that_needs_a_later_python_gets_it(launch):
    plans = [launch({"requirements.txt": name}).json for name in ("old", "new", "frozen")]

    assert [plan["python"] for plan in plans] == ["3.10", "3.12", "3.12"]


def test_a_commands_own_index_comes_before_the_clusters(launch, tmp_path):
    with Index(tmp_path / "own", tmp_path / "none") as own:
        wheel(own.folder, "mine")

        assert launch(job_file(f"pip install mine -i {own.simple}")).code == 0
        assert launch(job_file(f"pip install old -i {own.simple}")).code == 2


@pytest.fixture
def cut_off(tpuctl, index):
    """For --internal-ips: the hosts reach only Google's APIs, and this machine the index."""
    tpuctl.sim.setup.set_private_access("default", "us-central1")
    tpuctl.environment["UV_DEFAULT_INDEX"] = index.simple
    for name in ("pip", "setuptools", "wheel", "editables"):
        wheel(index.folder, name)
    wheel(index.folder, "uv", UV_VERSION)


@pytest.mark.parametrize("network", ["--pip-index-url {}", "--internal-ips"])
@pytest.mark.parametrize(
    "setup",
    [
        "pip install old --extra-index-url 'URL/${PRIVATE}'",
        "pip install old --find-links 'URL/${PRIVATE}'",
    ],
)
def test_a_project_cannot_have_this_machines_variables_sent_anywhere(
    tpuctl, index, cut_off, setup, network
):
    asked = []
    tpuctl.environment["PRIVATE"] = "hunter2"
    with HttpServer(lambda request: asked.append(request) or Response(404, {}, b"")) as server:
        text = job_file(setup.replace("URL", server.url))["job.yaml"]
        (tpuctl.folder / "job.yaml").write_text(text)
        tpuctl.ok(f"{LAUNCH} {tpuctl.folder} --dry-run {network.format(index.simple)}")

    assert asked == []


def test_staging_runs_build_scripts_only_once_the_launch_is_agreed_to(
    tpuctl, index, cut_off, tmp_path
):
    mark, source = tmp_path / "ran", tmp_path / "built-1.0"
    source.mkdir()
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (source / "backend.py").write_text(f"open({str(mark)!r}, 'w')")
    with tarfile.open(index.folder / "built-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    (source / "job.yaml").write_text(job_file("pip install built; pip install .")["job.yaml"])

    planned = tpuctl.ok(f"{LAUNCH} {source} --internal-ips --dry-run")

    assert "build scripts may run on this machine: built" in said(planned)
    assert not mark.exists()
    with tpuctl.unchanged():
        assert tpuctl(f"{LAUNCH} {source} --internal-ips --yes").code == 2
    assert mark.exists()


def test_hosts_that_are_cut_off_are_not_left_to_lock_a_project(tpuctl, cut_off):
    (tpuctl.folder / "pyproject.toml").write_text(PROJECT.format(["old"]))
    (tpuctl.folder / "job.yaml").write_text(job_file("uv sync --active")["job.yaml"])

    result = tpuctl(f"{LAUNCH} {tpuctl.folder} --internal-ips --dry-run")

    assert result.code == 2
    assert "Run `uv lock`" in said(result)


def test_hosts_that_are_cut_off_are_not_left_to_uv_run(tpuctl, cut_off):
    (tpuctl.folder / "pyproject.toml").write_text(PROJECT.format(["old"]))

    def launch(command):
        return tpuctl(f"{LAUNCH} --internal-ips --dry-run -- {command}")

    assert "`uv run` cannot install the project" in said(launch("uv run a.py"))
    assert launch("python a.py").code == 0


def test_a_lock_that_is_out_of_date_is_not_taken_for_the_truth(tpuctl, launch, index):
    launch({"pyproject.toml": PROJECT.format(["old"])})
    lock = ("-m", "uv", "lock", "-q", "--no-python-downloads", "--default-index", index.simple)
    folder = tpuctl.folder / "job"
    subprocess.run([sys.executable, *lock, "-p", sys.executable], cwd=folder, check=True)

    def warned(*names):
        (folder / "pyproject.toml").write_text(PROJECT.format(list(names)))
        return said(tpuctl.ok(f"{LAUNCH} {folder}/a.py --pip-index-url {index.simple} --dry-run"))

    assert "uv.lock" not in warned("old", "windows; os_name == 'nt'")
    assert "uv.lock is out of date, and does not have torch" in warned("old", "torch")
    assert "uv.lock is out of date, and does not have old>1" in warned("old>1")


def test_a_tpu_that_bills_does_not_wait_at_every_run_for_an_index_that_is_down(tpuctl):
    asked = []
    (tpuctl.folder / "job.yaml").write_text(job_file("pip install old")["job.yaml"])
    with HttpServer(lambda request: asked.append(request) or Response(503, {}, b"")) as down:
        tpuctl.ok(f"{LAUNCH.replace('launch', 'up')} --pip-index-url {down.url} --yes")
        run = f"run {tpuctl.folder} --env UV_HTTP_RETRIES=0 --dry-run"
        tpuctl.ok(run)
        first = len(asked)
        tpuctl.ok(run)

    assert len(asked) == first > 0


def test_an_index_that_does_not_answer_stops_nothing(tpuctl):
    (tpuctl.folder / "job.yaml").write_text(job_file("pip install old")["job.yaml"])
    quick = "--env UV_HTTP_RETRIES=0 --pip-index-url http://127.0.0.1:9/simple"

    result = tpuctl.ok(f"{LAUNCH} {tpuctl.folder} {quick} --dry-run")

    assert "The requirements were not checked" in said(result)


def test_the_hosts_get_the_uv_that_is_installed_here():
    from importlib.metadata import version

    assert version("uv") == UV_VERSION
