import importlib.metadata
import shlex

import psutil
import pytest

import tpuctl
from support import bundled
from support.wheels import wheel
from tpuctl.agent.run.packages.venv import venv_step
from tpuctl.sim.hosts import shim_installer


@pytest.fixture
def layer(shell):
    """Runs a script with a new layered environment active. It has no index to install from."""
    return lambda script: shell(f"python3 -m venv env; . env/bin/activate\n{script}")


def installed(root):
    return sorted(path.name for path in root.glob("env/lib/*/site-packages/*.dist-info"))


def test_the_layer_sees_tpuctls_packages_editable_ones_included(layer, root):
    result = layer(
        "python3 -c 'import psutil, sys, tpuctl; "
        "print(sys.prefix, psutil.__file__, tpuctl.__file__, sep=chr(10))'"
    )

    assert result.stdout.splitlines() == [f"{root}/env", psutil.__file__, tpuctl.__file__]


@pytest.mark.slow
@pytest.mark.parametrize("pip", ["pip", "pip3 -q", "python -m pip"])
def test_pip_answers_from_tpuctls_environment_whatever_is_pinned(layer, root, pip):
    result = layer(f"{pip} install -U --timeout 5 'PSUtil[test]==0.0.1' libtpu==0.0.17 pip")

    assert result.returncode == 0, result.stderr
    assert f"using tpuctl's own: psutil {psutil.__version__}\n" in result.stdout
    assert "no TPU here: libtpu\n" in result.stdout
    assert installed(root) == []


@pytest.mark.slow
def test_the_commands_of_an_answered_package_are_there(layer):
    result = layer("pip install pygments; pygmentize -V")

    assert f"Pygments version {importlib.metadata.version('pygments')}" in result.stdout


def test_the_controllers_pins_need_no_index(layer, root):
    (root / "opt/more.txt").write_text("rich==1.0  # via typer\n")
    (root / "opt/requirements.txt").write_text(
        "# Pins\n-r more.txt\n"
        "ruamel-yaml==0.1 ; python_version >= '3' \\\n    --hash=sha256:00\n"
        "only-elsewhere>=1 ; sys_platform == 'win32'\n"
        "not-here==2.0\n"
    )

    result = layer(
        "pip install --quiet --no-deps --only-binary :all: --requirement opt/requirements.txt"
    )

    assert result.returncode == 0, result.stderr
    used, skipped = result.stdout.splitlines()
    assert "rich" in used and "ruamel-yaml" in used
    assert skipped.endswith("does not have: not-here")


@pytest.mark.slow
def test_a_wheel_goes_into_the_layer_and_leaves_the_base_alone(layer, root):
    wheel(root, "tpuctl", "0.1.0")
    before = [file for file in importlib.metadata.files("tpuctl") if file.locate().exists()]

    result = layer(
        "pip install --quiet --no-deps --no-index --force-reinstall tpuctl-0.1.0-py3-none-any.whl\n"
        "python -c 'import tpuctl; print(tpuctl.__file__)'; pip install psutil"
    )

    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(f"{root}/env/lib/")
    assert all(file.locate().exists() for file in before)


@pytest.mark.slow
def test_only_what_is_left_reaches_the_real_pip(layer, root):
    wheel(root / "opt", "novel", requires=["psutil", "libtpu; extra == 'tpu'"])
    (root / "opt/requirements.txt").write_text("--find-links .\nrich==0.0.1\nnovel[tpu]\n")

    result = layer("pip install -qr opt/requirements.txt")

    assert result.returncode == 0, result.stderr
    assert installed(root) == ["novel-1.0.dist-info"]


@pytest.mark.slow
def test_libtpu_cannot_come_in_as_a_dependency(layer, root):
    wheel(root, "libtpu")
    wheel(root, "novel", requires=["libtpu"])

    result = layer("pip install --find-links . novel")

    assert result.returncode != 0
    assert "libtpu" in result.stdout + result.stderr
    assert installed(root) == []


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["no-such-thing==1.0", "-r no-such-thing.txt"])
def test_what_cannot_be_found_fails(layer, arguments):
    result = layer(f"pip install psutil {arguments}")

    assert result.returncode != 0
    assert "no-such-thing" in result.stderr


@pytest.mark.slow
def test_pip_works_when_tpuctls_environment_has_none(layer, root):
    pytest.importorskip("ensurepip")
    python, _ = shim_installer.describe_python()
    shim_installer.install(root, python, "", control_socket="run/none")
    wheel(root, "novel")

    result = layer("python -m pip install -f . novel 'other; python_version < \"3\"'")

    assert result.returncode == 0, result.stderr
    assert installed(root) == ["novel-1.0.dist-info"]


@pytest.mark.slow
def test_uv_works_on_layers_with_tpuctls_python_whichever_is_asked_for(shell, root):
    wheel(root, "novel", python=">=3.99")
    (root / "r.txt").write_text("psutil==0.1\r\nnovel\r\n", encoding="utf-16")

    result = shell(
        "set -e; uv venv --seed --python 3.8 env; . env/bin/activate\n"
        "uv pip install -q --index-strategy unsafe-best-match -f . --requirements r.txt\n"
        "uv run python -c 'import novel, psutil, sys; print(sys.prefix)'"
    )

    assert result.returncode == 0, result.stderr
    assert "in place of 3.8" in result.stdout and result.stdout.endswith(f"{root}/env\n")
    assert installed(root) == ["novel-1.0.dist-info"]


def test_the_agent_can_make_its_environment_with_no_index(shell, root):
    step = venv_step(root, root / "env", {"PIP_NO_INDEX": "1", "PATH": f"{root}/sbin"})

    result = shell(shlex.join(step.command))

    assert result.returncode == 0, result.stderr
    assert (root / "env/bin/pip").exists()


def set_up_bundled_job(layer):
    folder = shlex.quote(str(bundled.JOBS / "trainlib"))
    return layer(f"cd {folder}; bash setup.sh requirements/py310.txt requirements/py311.txt")


def test_the_real_setup_of_the_bundled_jobs_installs_nothing_and_says_little(layer, root):
    result = set_up_bundled_job(layer)

    assert result.returncode == 0, result.stderr
    assert installed(root) == []
    assert max(map(len, result.stdout.splitlines())) < 200


def test_without_the_train_extra_the_setup_says_how_to_install_it(layer, root):
    interpreter, _ = shim_installer.describe_python()
    shim_installer.install(root, interpreter, str(root / "opt"), control_socket="run/none")

    result = set_up_bundled_job(layer)

    assert result.returncode == 1
    assert "missing: jax, keras, matplotlib, tensorflow-cpu." in result.stderr
    assert "pip install '.[train]'" in result.stderr
