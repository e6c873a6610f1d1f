"""Jobs with no job file: a script, a notebook or a bare command."""

import json
import subprocess
import tarfile

import pytest

from tpuctl.errors import BadInput
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.requirements.dependencies import Dependencies, framework_of
from tpuctl.jobspec.resolve import resolve
from tpuctl.jobspec.setup_cache_key import setup_key

BUILD = '[build-system]\nrequires = ["hatchling"]\n'
PROJECT = '[project]\nname = "my-lib"\nversion = "1"\ndependencies = ["einops>=0.8"]\n'
EXTRAS = '[project.optional-dependencies]\ntpu = ["my_lib[x]"]\nx = ["jax[tpu]"]\ngpu = ["no"]\n'
POETRY = """\
[tool.poetry.dependencies]
python = "^3.10"
jax = { version = "^0.6.2", extras = ["tpu"] }
a = "~1.2.3"
b = "*"
c = "2.0"
"""


@pytest.fixture
def put(tmp_path):
    def put(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return put


def bundle(job):
    return Bundle.of(job.folders, job.extra_files)


def framework(job):
    return job.framework or framework_of(job, bundle(job), Dependencies.of(job, bundle(job)))


def notebook(*cells):
    made = [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]
    return json.dumps({"cells": made})


@pytest.mark.parametrize("name", ["a b.sh", "-it's $(x).sh", "no-suffix"])
def test_a_scripts_name_and_arguments_stay_text(put, tmp_path, name):
    put({f"job/{name}": "#!/bin/sh\nprintf '[%s]' \"$@\""})
    (tmp_path / "job" / name).chmod(0o644 if "." in name else 0o755)
    job = resolve(f"job/{name}", ["a b", "", "$c", "'"], tmp_path)
    bundle(job).write(tmp_path / "code.tar.gz")
    with tarfile.open(tmp_path / "code.tar.gz") as archive:
        archive.extractall(tmp_path / "host", filter="tar")

    shell = ["bash", "-ec", job.command, job.name, *job.arguments]

    assert subprocess.check_output(shell, cwd=tmp_path / "host", text=True) == "[a b][][$c][']"


@pytest.mark.parametrize(
    ("mark", "root", "script"),
    [
        (".git/HEAD", "", "src/a.py"),
        ("requirements.txt", "", "src/a.py"),
        ("notes.txt", "src", "a.py"),
        ("src/.git/HEAD", "src", "a.py"),
    ],
)
def test_the_current_folder_is_shipped_if_it_is_the_scripts_project(
    put, tmp_path, mark, root, script
):
    put({"src/a.py": "", mark: ""})

    job = resolve("src/a.py", [], tmp_path)

    assert (job.folders, job.command) == ({"": tmp_path / root}, f'python {script} "$@"')


def test_the_nearest_requirements_are_installed(put, tmp_path):
    put({"src/a.py": "", "requirements.txt": "a", "pyproject.toml": PROJECT})
    put({"src/pyproject.toml": "[tool.ruff]\nline-length = 100"})
    assert resolve("src/a.py", [], tmp_path).setup == "uv pip install -r requirements.txt"

    put({"src/requirements.txt": "b"})

    assert resolve("src/a.py", [], tmp_path).setup == "uv pip install -r src/requirements.txt"


@pytest.mark.parametrize(
    ("files", "lines"),
    [
        ({"pyproject.toml": PROJECT}, ["einops>=0.8"]),
        ({"pyproject.toml": BUILD + PROJECT}, ["einops>=0.8"]),
        ({"pyproject.toml": PROJECT + EXTRAS}, ["einops>=0.8", "jax[tpu]"]),
        ({"pyproject.toml": POETRY}, ["jax[tpu]>=0.6.2,<0.7", "a>=1.2.3,<1.3", "b", "c==2.0"]),
    ],
)
def test_a_pyprojects_dependencies_are_installed(put, tmp_path, files, lines):
    put({"a.py": "", **files})

    job = resolve("a.py", [], tmp_path)

    assert job.extra_files[job.setup.split()[-1]].decode().splitlines() == lines


SRC = {"src/my_lib/__init__.py": ""}
EDITABLE = "uv pip install --no-deps -e ."


@pytest.mark.parametrize(
    ("files", "last"),
    [
        ({"pyproject.toml": BUILD + PROJECT, "my_lib/__init__.py": ""}, EDITABLE),
        ({"pyproject.toml": PROJECT, **SRC}, EDITABLE),
        ({"pyproject.toml": PROJECT, "requirements.txt": "a", **SRC}, EDITABLE),
        ({"setup.py": "", **SRC}, "uv pip install -e ."),
        ({"pyproject.toml": PROJECT, "uv.lock": "", **SRC}, EDITABLE),
        ({"pyproject.toml": BUILD + PROJECT, "uv.lock": "", **SRC}, '--python "$VIRTUAL_ENV"'),
        ({"pyproject.toml": PROJECT + EXTRAS, "uv.lock": ""}, "--extra tpu"),
        (
            {"pyproject.toml": BUILD.replace("hatchling", "hatch-vcs") + PROJECT, **SRC},
            f"SETUPTOOLS_SCM_PRETEND_VERSION=0.0.0 {EDITABLE}",
        ),
        ({"pyproject.toml": PROJECT, "src/__init__.py": "", **SRC}, "from-pyproject.txt"),
        (
            {"pyproject.toml": PROJECT, "requirements.txt": "a", "a.py": "", **SRC},
            "requirements.txt",
        ),
    ],
)
def test_the_project_itself_is_installed_if_it_is_a_package(put, tmp_path, files, last):
    put({"a.py": "import my_lib", **files})

    assert resolve("a.py", [], tmp_path).setup.endswith(last)


@pytest.mark.parametrize(
    ("files", "starts"),
    [
        ({"pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]'}, "uv sync --active"),
        ({"requirements.txt": "--index-url https://localhost/a\nb"}, "pip install -r"),
        ({"requirements.txt": "b", "uv.toml": 'required-version = ">=0.5"'}, "uv pip install -r"),
        (
            {"requirements.txt": "b", "uv.toml": 'required-version = ">=0.5,<0.6"'},
            "uv pip install --no-config -r",
        ),
    ],
)
def test_the_installer_is_one_that_can_follow_the_project(put, tmp_path, files, starts):
    put({"a.py": "", **files})

    assert resolve("a.py", [], tmp_path).setup.startswith(starts)


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("a.py", {"pyproject.toml": '[project]\nname = "a"\ndependencies = ["b"]'}),
        ("src/a.py", {"requirements.txt": "b", "setup.py": "setup(ext_modules=[CUDA])"}),
    ],
)
def test_a_project_is_not_built_if_it_cannot_be_or_need_not_be(put, tmp_path, script, files):
    put({script: "import models", "src/models/__init__.py": "", **files})

    assert " -e " not in resolve(script, [], tmp_path).setup


def test_poetrys_tpu_extra_is_installed(put, tmp_path):
    optional = "".join(f'{name} = {{version = "*", optional = true}}\n' for name in ("jax", "cuda"))
    text = f'[tool.poetry.dependencies]\n{optional}[tool.poetry.extras]\ntpu = ["jax"]'
    put({"a.py": "", "pyproject.toml": text})

    assert resolve("a.py", [], tmp_path).extra_files[".tpuctl/from-pyproject.txt"] == b"jax\n"


def test_a_setup_py_that_is_passed_over_is_named(put, tmp_path):
    put({"a.py": "", "setup.py": "setup(install_requires=['b'])"})

    assert "put `-e .` in a requirements.txt" in resolve("a.py", [], tmp_path).warnings[0]


@pytest.mark.parametrize(
    ("keys", "code", "setup"),
    [
        ("run: python -u a.py --lr 1", "import einops", "uv pip install -r requirements.txt"),
        ("run: |\n  mkdir o\n  python3 -m a | tee o/l", "import einops", "-r requirements.txt"),
        ("run: python a.py", "import json", ""),
        ("run: pip install einops && python a.py", "import einops", ""),
        ("run: python a.py\nsetup: make", "import einops", "make"),
    ],
)
def test_a_job_file_with_no_setup_gets_what_its_script_lacks(put, tmp_path, keys, code, setup):
    put({"job.yaml": keys, "a.py": code, "requirements.txt": "einops"})

    found = resolve(".", [], tmp_path).setup

    assert found.endswith(setup) and bool(found) == bool(setup)


def test_a_scripts_own_block_of_dependencies_comes_first(put, tmp_path):
    put({"a.py": '# /// script\r\n# dependencies = ["b"]\r\n# ///\r\n', "requirements.txt": "a"})

    job = resolve("a.py", [], tmp_path)

    assert job.extra_files[job.setup.split()[-1]] == b"b\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"requirements.txt": "lightning\nTorch_XLA[tpu]==2.9.0"}, "torch"),
        ({"requirements.txt": "torch-xla\njax", "a.py": "import flax"}, "jax"),
        ({"pyproject.toml": PROJECT.replace("einops", "tensorflow-tpu")}, "tensorflow"),
        ({"job.yaml": "setup: cd x && pip install torch_xla\nrun: make"}, "torch"),
        ({"job.yaml": "run: python -m p.b", "src/p/b.py": "import torch_xla"}, "torch"),
        ({"job.yaml": "run: python a.py\nframework: jax", "a.py": "import torch_xla"}, "jax"),
    ],
)
def test_the_framework_is_told_from_the_requirements_too(put, tmp_path, files, expected):
    put({"a.py": "", **files})

    assert framework(resolve("." if "job.yaml" in files else "a.py", [], tmp_path)) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_script_that_python_could_not_read_is_refused(tmp_path, encoding):
    (tmp_path / "a.py").write_text("print('café')", encoding=encoding)

    with pytest.raises(BadInput, match="Save it as UTF-8"):
        resolve("a.py", [], tmp_path)


@pytest.mark.parametrize("lock", [{}, {"uv.lock": ""}])
def test_setup_runs_again_when_the_dependencies_change_and_not_the_code(put, tmp_path, lock):
    def key(files):
        put(files)
        job = resolve("a.py", [], tmp_path)
        return setup_key(job.setup, bundle(job), {}, "run")

    first = key({"a.py": "", "pyproject.toml": BUILD + PROJECT, "my_lib/__init__.py": "", **lock})

    assert key({"a.py": "1", "my_lib/__init__.py": "2"}) == first
    assert key({"pyproject.toml": BUILD + PROJECT.replace("0.8", "0.9")}) != first


def test_a_broken_pyproject_is_named(put, tmp_path):
    put({"a.py": "", "pyproject.toml": "[project]\nname = a"})

    with pytest.raises(BadInput, match=r"pyproject\.toml.*line 2"):
        resolve("a.py", [], tmp_path)


@pytest.mark.parametrize("folder", [".", "Downloads"])
def test_of_a_home_folder_only_the_script_and_its_requirements_go(
    put, tmp_path, monkeypatch, folder
):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {"a.py": "", "requirements.txt": "-r base.txt", "base.txt": "", "taxes.pdf": ""}
    put({f"{folder}/{name}": text for name, text in files.items()})

    job = resolve(f"~/{folder}/a.py", [], tmp_path)

    assert list(bundle(job).members) == ["a.py", "base.txt", "requirements.txt"]
    assert "only a.py" in job.warnings[0]


def test_the_script_and_its_requirements_go_even_if_ignored(put, tmp_path):
    put({"a.py": "", "b.py": "", "requirements.txt": "", ".gitignore": "*"})

    assert list(bundle(resolve("a.py", [], tmp_path)).members) == ["a.py", "requirements.txt"]


def test_a_command_gets_the_requirements_if_it_is_python_and_else_a_warning(put, tmp_path):
    put({"requirements.txt": "a", "a.py": "import torch_xla"})

    python = resolve(None, ["python", "-u", "a.py"], tmp_path)
    other = resolve(None, ["make"], tmp_path)

    assert (python.setup, framework(python)) == ("uv pip install -r requirements.txt", "torch")
    assert (python.warnings, other.setup) == ((), "")
    assert "requirements.txt is not installed" in other.warnings[0]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import os, torch_xla.core as xm", "torch"),
        ("from lib import model", "torch"),
        ("s = tf.distribute.TPUStrategy(r)", "tensorflow"),
        ('"""No TPUStrategy."""\nimport tensorflow  # import torch_xla', "jax"),
    ],
)
def test_the_framework_is_told_from_the_code(put, tmp_path, code, expected):
    put({"a.py": code, "lib/model.py": "from . import base", "lib/base.py": "import torch_xla"})

    assert framework(resolve("a.py", [], tmp_path)) == expected


def test_with_no_requirements_only_well_known_packages_are_installed(put, tmp_path):
    code = "import jax.numpy as jnp, mystery, einops\nfrom PIL import Image\ntry:\n import flax\n"
    put({"a.py": code, "einops.py": ""})

    job = resolve("a.py", [], tmp_path)

    assert job.setup == "uv pip install --quiet 'jax[tpu]' pillow"
    assert "install jax[tpu], pillow" in job.warnings[0]


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"a.py": "import torch"}, "tpuctl init torch"),
        ({"a.py": "import tensorflow"}, "tpuctl init tensorflow"),
        ({"a.py": "import torch_xla"}, "torch==2.9.0, torch_xla[tpu]==2.9.0"),
    ],
)
def test_what_would_fail_on_the_hosts_is_warned_of(put, tmp_path, files, says):
    put(files)

    assert says in resolve(next(iter(files)), [], tmp_path).warnings[0]


def test_lines_for_colab_and_kaggle_are_flagged_but_not_in_prose(put, tmp_path):
    cells = [
        ("markdown", "Reads /kaggle/input with kaggle_datasets"),
        ("code", "# COLAB_TPU_ADDR\nfrom google.colab import drive\nurl = 'https://a/content/b'"),
        ("code", "x = '#', '/kaggle/working/a'  # /content/drive\n!ls /kaggle/working"),
    ]
    put({"a.ipynb": notebook(*cells), "a.py": "\nos.environ['COLAB_TPU_ADDR']"})

    drive, working = resolve("a.ipynb", [], tmp_path).warnings
    (address,) = resolve("a.py", [], tmp_path).warnings

    assert drive.startswith("a.ipynb, cell 2, line 2: google.colab.drive") and "`mounts`" in drive
    assert working.startswith("a.ipynb, cell 3, line 1; a.ipynb, cell 3, line 2: /kaggle/working")
    assert "TPUCTL_OUTPUT_DIR" in working
    assert address.startswith("a.py, line 2: COLAB_TPU_ADDR")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "empty"),
        ('{\n"cells": [', "line 2"),
        ("<!DOCTYPE html>", "web page"),
        ("{\n<<<<<<< HEAD\n", "merge conflict"),
        ("version https://git-lfs.github.com/spec/v1", "LFS"),
        ('{"worksheets": []}', "format 3"),
        ("[]", "no list of cells"),
        ('{"cells": [{"cell_type": "code"}]}', "Cell 1"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "language is R"),
    ],
)
def test_a_broken_notebook_is_explained(put, tmp_path, text, says):
    put({"a.ipynb": text})

    with pytest.raises(BadInput, match=rf"a\.ipynb.*{says}"):
        resolve("a.ipynb", [], tmp_path)
