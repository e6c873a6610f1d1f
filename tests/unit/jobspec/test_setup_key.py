"""`setup` runs again when anything that it may have read has changed, and only then."""

import pytest

from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.job import bundled_names
from tpuctl.jobspec.requirements.dependencies import Dependencies
from tpuctl.jobspec.resolve import resolve
from tpuctl.jobspec.setup_cache_key import is_plain_setup, may_uninstall, setup_key

PIP = "pip install -r requirements.txt"
SYNC = "uv sync --active --inexact"
EDITABLE = {"requirements.txt": "-e .[tpu]", "pyproject.toml": "[project]"}


@pytest.fixture
def reruns(tmp_path):
    """Whether a change to the file, or with no dot in its name to the variable, changes the key."""

    def put(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def judge(setup, files, changed, **variables):
        files = {"train.py": "", "requirements.txt": "jax[tpu]==0.6.*", **files}
        for name, text in files.items():
            put(name, text)
        before = setup_key(setup, Bundle.of({"": tmp_path}), variables, "one")
        if "." in changed:
            put(changed, files.get(changed, "") + "\n# changed")
        elif changed:
            variables[changed] = "changed"
        return setup_key(setup, Bundle.of({"": tmp_path}), variables, "two") != before

    return judge


@pytest.mark.parametrize(
    ("setup", "files"),
    [
        ("", {}),
        (PIP, {}),
        (f"{PIP}\npip install --quiet nbclient ipykernel", {}),
        ("python -m pip install -q 'jax[tpu]>=0.4' -f https://localhost/a.html  # it's new", {}),
        (f"set -e; sudo apt-get install -y ffmpeg >/dev/null 2>&1 && \\\n uv {PIP}", {}),
        ("git clone https://localhost/a.git ~/a && pip install -e $HOME/a", {}),
        ("bash install.sh", {"install.sh": f"#!/bin/bash\n{PIP}"}),
        (PIP, EDITABLE),
        (SYNC, {"pyproject.toml": '[tool.uv.sources]\na = { path = "a", editable = true }'}),
        (PIP, {**EDITABLE, "setup.py": "from setuptools import setup\nsetup()"}),
        (PIP, {"requirements.txt": 'a==1 ; python_version < "3.11" \\\n --hash=sha256:00'}),
    ],
)
@pytest.mark.parametrize("changed", ["train.py", "LR", "MODEL_PATH", "TPUCTL_DATA_URL"])
def test_installing_packages_is_not_repeated_for_other_code_or_variables(
    reruns, setup, files, changed
):
    assert not reruns(setup, files, changed)


@pytest.mark.parametrize(
    ("setup", "files"),
    [
        ("python prepare.py", {"prepare.py": "import config"}),
        (f"{PIP} && make", {}),
        (f'{PIP}; echo "a #"; ./build', {}),
        ("bash install.sh", {"install.sh": "python prepare.py"}),
        ("bash loop.sh", {"loop.sh": "bash loop.sh"}),
        ("bash trainlib/setup.sh", {"trainlib/setup.sh": "python prepare.py"}),
        ("pip install .", {}),
        ("pip install lib/", {"lib/setup.py": ""}),
        ("pip install $(cat list)", {}),
        ('pip install "`cat list`"', {}),
        ("pip install $PWD", {}),
        ("pip install ~/run/code", {}),
        ("pip install wheels/*", {}),
        ("pip install -qr requirements.txt", {}),
        ("cd lib && pip install -e ..", {}),
        ("echo . > r.txt; pip install -r r.txt", {}),
        ("curl https://localhost/a | sh", {}),
        (PIP, {"requirements.txt": "."}),
        (PIP, {"requirements.txt": "mine @ file:."}),
        (PIP, {**EDITABLE, "setup.py": "import config"}),
        (PIP, {**EDITABLE, "pyproject.toml": 'dependencies = ["a @ {root:uri}/a"]'}),
        (SYNC, {"pyproject.toml": '[tool.uv.sources]\na = { path = "a" }'}),
        (f"{SYNC} --no-editable", {"pyproject.toml": ""}),
        (PIP, {**EDITABLE, "setup.py": "setup(ext_modules=[])"}),
        (PIP, {**EDITABLE, "pyproject.toml": 'build-backend = "mesonpy"'}),
    ],
)
@pytest.mark.parametrize("changed", ["config.py", "VOCAB"])
def test_any_other_setup_is_repeated_for_any_file_or_variable(reruns, setup, files, changed):
    assert not reruns(setup, {"config.py": "", **files}, "")
    assert reruns(setup, {"config.py": "", **files}, changed)


@pytest.mark.parametrize(
    ("setup", "files", "changed"),
    [
        ("pip install -r ./requirements.txt", {}, "requirements.txt"),
        ("pip install -qrrequirements.txt", {}, "requirements.txt"),
        ("pip install -r 'a b/c.txt'", {"a b/c.txt": "-r d.pip", "a b/d.pip": ""}, "a b/d.pip"),
        (
            PIP,
            {"requirements.txt": "--constraint=c.txt\n-r requirements.txt", "c.txt": ""},
            "c.txt",
        ),
        (PIP, {"requirements.txt": "wheels/a.whl", "wheels/a.whl": ""}, "wheels/a.whl"),
        ("pip install -f wheels a", {"wheels/a.whl": ""}, "wheels/b.whl"),
        ("tar xf a.tar", {"a.tar": ""}, "a.tar"),
        ("bash install.sh", {"install.sh": PIP}, "requirements.txt"),
        (PIP, EDITABLE, "pyproject.toml"),
        (PIP, EDITABLE, "new_package/__init__.py"),
        (PIP, {**EDITABLE, "a/__init__.py": "__version__ = '1'"}, "a/__init__.py"),
        (PIP, {}, "PIP_INDEX_URL"),
        (PIP, {"requirements.txt": "git+https://${GIT}@localhost/a"}, "GIT"),
    ],
)
def test_installing_packages_is_repeated_for_what_it_reads(reruns, setup, files, changed):
    assert reruns(setup, files, changed)


def test_a_variable_in_a_command_counts_and_so_does_the_file_that_it_names(reruns):
    assert reruns("pip install jax==$JAX", {}, "JAX", JAX="1")
    assert reruns('pip install -r "${PINS}"', {"a.txt": ""}, "a.txt", PINS="a.txt")
    assert reruns(PIP, {"a.txt": ""}, "a.txt", PIP_CONSTRAINT="a.txt")


def test_a_setup_that_writes_to_a_runs_own_folders_is_repeated_for_every_run(reruns):
    assert reruns("pip freeze > $TPUCTL_OUTPUT_DIR/pins", {}, "")
    assert reruns("python seed.py", {"seed.py": "os.environ['TPUCTL_CHECKPOINT_DIR']"}, "")


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_job_is_set_up_again_only_for_its_pins(name, tmp_path):
    job = resolve(name, [], tmp_path)

    def key(files, **variables):
        return setup_key(job.setup, Bundle.of(job.folders, files), variables, "one")

    assert key({f"train_{name}.py": b"", "trainlib/loop.py": b""}, LR="1") == key({})
    assert key({"trainlib/requirements/py310.txt": b"jax"}) != key({})


@pytest.mark.parametrize(
    ("setup", "plain"),
    [
        ("sudo apt-get install -y ffmpeg && pip install jax", True),
        ("python -c 'import jax' || pip install jax", False),
        ("tar -xf $TPUCTL_CHECKPOINT_DIR/a.tar", False),
        ("tar -xf ~/run/checkpoints/a.tar", False),
        ("mkdir ../outputs/plots", False),
        ("pip install t5 && pip uninstall -y tensorflow && pip install tensorflow-cpu", False),
    ],
)
def test_a_setup_that_may_look_at_saved_files_or_packages_is_not_plain(setup, plain, tmp_path):
    assert is_plain_setup(setup, Bundle.of({"": tmp_path}), {}) == plain


@pytest.mark.parametrize(
    ("setup", "pins"),
    [
        ("pip install 'Foo_Bar[x]==1.0' b==2.* 'c>=3' d", ("foo-bar==1.0",)),
        ("pip install -f /mnt/wheels a==1", ()),
    ],
)
def test_only_an_exact_version_from_the_usual_index_is_a_pin(setup, pins, tmp_path):
    (tmp_path / "job.yaml").write_text(f"run: train\nsetup: {setup}")
    job = resolve(".", [], tmp_path)

    assert Dependencies.of(job, Bundle.of(job.folders)).pins == pins


@pytest.mark.parametrize(("verb", "found"), [("uninstall -y", True), ("install", False)])
def test_an_uninstall_is_found_in_a_script_that_the_setup_names(tmp_path, verb, found):
    (tmp_path / "setup.sh").write_text(f"cd src && pip {verb} opencv-python")

    assert may_uninstall("bash ./setup.sh", Bundle.of({"": tmp_path})) == found
