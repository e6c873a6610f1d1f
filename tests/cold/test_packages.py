"""tpuctl as a user installs it: from a wheel or a git URL, far from the checkout."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from support.executable import EMPTY_CLOUD, Tpuctl
from tpuctl import __version__

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
IN_THE_WHEEL = {
    "provision/tpuctl": "tpuctl",
    "jobs": "tpuctl/jobs",
    "templates": "tpuctl/templates",
}


def call(*words, cwd=None):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_under(folder):
    return [p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of what git tracks or would track, so that uncommitted work is tested too."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git, and a clone")
    copy = tmp_path_factory.mktemp("source")
    listing = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for package in ("provision/tpuctl", "jobs/trainlib"):
        (copy / package / "__pycache__").mkdir()
        (copy / package / "__pycache__/litter.pyc").touch()
    return copy


@pytest.fixture(scope="module")
def sdist(source, tmp_path_factory):
    return build("sdist", source, tmp_path_factory.mktemp("sdist"))


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    """Built from the sdist, which shows that nothing is missing there either."""
    folder = tmp_path_factory.mktemp("wheel")
    call("tar", "-xzf", sdist, "-C", folder)
    return build("wheel", folder / f"tpuctl-{__version__}", folder / "dist")


@pytest.fixture
def git_url(source, tmp_path):
    repository = shutil.copytree(source, tmp_path / "repository")
    author = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com")
    call("git", "init", cwd=repository)
    call("git", "add", "--all", cwd=repository)
    call("git", *author, "commit", "--no-gpg-sign", "--no-verify", "-m", "All", cwd=repository)
    return f"git+{repository.as_uri()}"


def build(kind, project, folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder, cwd=project)
    (built,) = folder.iterdir()
    return built


def test_the_sdist_holds_the_tracked_files_and_no_others(source, sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}

    assert names == {"PKG-INFO", *(str(path.relative_to(source)) for path in files_under(source))}


def test_the_wheel_holds_the_code_the_jobs_the_templates_and_the_sample(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        executable = {e.filename: bool(e.external_attr >> 16 & 0o100) for e in archive.infolist()}
    info = f"tpuctl-{__version__}.dist-info/"

    assert {name: mode for name, mode in executable.items() if not name.startswith(info)} == {
        f"{place}/{path.relative_to(source / folder)}": bool(path.stat().st_mode & 0o100)
        for folder, place in IN_THE_WHEEL.items()
        for path in files_under(source / folder)
    }
    assert executable.keys() >= {
        f"{info}licenses/LICENSE",
        "tpuctl/py.typed",
        "tpuctl/data/public/samples/mnist/NOTICE",
        "tpuctl/data/public/samples/mnist/train-images-idx3-ubyte.gz",
        "tpuctl/jobs/resnet/job.yaml",
        "tpuctl/sim/hosts/shims/systemctl.sh",
        "tpuctl/templates/controller-requirements.txt",
    }


@pytest.mark.installs
@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_without_the_train_extra_all_but_training_works(origin, request, tmp_path):
    venv, uv = tmp_path / "venv", (sys.executable, "-m", "uv")
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    # Constraints add nothing, so a dependency that pyproject.toml lacks is still missed.
    pins = ("--constraints", ROOT / "requirements/dev.txt")
    package = request.getfixturevalue(origin)
    call(*uv, "pip", "install", "--python", venv, *pins, package, cwd=tmp_path)

    with Tpuctl(tmp_path / "user", venv / "bin/tpuctl") as tpuctl:
        assert tpuctl("--version").stdout == f"tpuctl {__version__}\n"
        tpuctl("--sim", "up", "--size", "v2-8")
        shell = tpuctl("--sim", "run", "--", "sh", "-c", "echo hello from $TPUCTL_SIZE")
        mnist = tpuctl("--sim", "run", "mnist", exit_code=1)
        tpuctl("--sim", "down")
        demo = tpuctl("demo", exit_code=1)

        assert shell.stdout == "hello from v2-8\n"
        assert tpuctl.simulator.state() == EMPTY_CLOUD
        for refusal in (mnist.stdout + mnist.stderr, demo.stderr):
            assert "pip install" in refusal
            assert "[train]" in refusal
            assert "Traceback" not in refusal
