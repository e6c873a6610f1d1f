"""The Python that a project asks for is the one that it gets."""

import pytest

from tpuctl.errors import BadInput
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.requirements.dependencies import Dependencies
from tpuctl.jobspec.requirements.python_version import candidates
from tpuctl.jobspec.resolve import resolve

JOB = "run: python a.py\n"


def requires(text):
    return {"pyproject.toml": f'[project]\nname = "a"\nrequires-python = "{text}"\n'}


def chosen(folder, files, image="3.10"):
    for name, text in {"a.py": "", **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    job = resolve("." if "job.yaml" in files else "a.py", [], folder)
    return candidates(Dependencies.of(job, Bundle.of(job.folders, job.extra_files)).pythons, image)[
        0
    ]


@pytest.mark.parametrize(
    ("files", "python"),
    [
        ({}, "3.10"),
        (requires(">=3.9"), "3.10"),
        (requires(">=3.10.4"), "3.10"),
        (requires(">=3.11"), "3.12"),
        (requires(">=3.11,<3.12"), "3.11"),
        (requires("==3.13.*"), "3.13"),
        (requires("~=3.9.0"), "3.9"),
        ({"pyproject.toml": '[tool.poetry.dependencies]\npython = "~3.11"'}, "3.11"),
        ({"setup.py": "setup(python_requires='>=3.13')"}, "3.13"),
        ({"setup.cfg": "[options]\npython_requires = >=3.12\n"}, "3.12"),
        ({"setup.cfg": "[options]\r\npython_requires = >=3.12, <4  # why\r\n"}, "3.12"),
        ({"setup.py": "setup(python_requires='>=3.11.*')"}, "3.12"),
        ({"setup.py": "setup(python_requires='>={}'.format(LEAST))"}, "3.10"),
        ({"setup.py": "setup(python_requires='>=3.' + MINOR)"}, "3.10"),
        ({"setup.py": "# python_requires='<3.8'"}, "3.10"),
        ({"pyproject.toml": '[tool.poetry.dependencies]\npython = ">=3.11 <3.12"'}, "3.11"),
        (requires(">=3.10,<=3.10.14"), "3.10.14"),
        ({".python-version": "3.11\n", **requires(">=3.10")}, "3.11"),
        ({".python-version": "# ours\r\n3.12.4\r\n3.11\r\n"}, "3.12.4"),
        ({".python-version": "3.13\r\n".encode("utf-16")}, "3.13"),
        ({".python-version": "cpython@3.11"}, "3.11"),
        ({".python-version": "3.11.9/envs/mine", ".gitignore": ".python-version"}, "3.11.9"),
        ({".python-version": "my-env"}, "3.10"),
        ({"a.py": '# /// script\n# requires-python = ">=3.13"\n# ///\n'}, "3.13"),
        ({"job.yaml": JOB, ".python-version": "3.12"}, "3.12"),
        ({"job.yaml": JOB + "python: 3.10", ".python-version": "3.12"}, "3.10"),
        ({"job.yaml": JOB + "python: '>=3.13'"}, "3.13"),
        (
            {
                "job.yaml": JOB + "setup: pip install -e ./lib",
                "lib/pyproject.toml": requires(">=3.12")["pyproject.toml"],
            },
            "3.12",
        ),
    ],
)
def test_the_project_chooses(tmp_path, files, python):
    assert chosen(tmp_path, files) == python


def test_the_images_own_comes_first(tmp_path):
    assert chosen(tmp_path, requires(">=3.9"), image="3.12") == "3.12"


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({".python-version": "3.11", **requires(">=3.12")}, "3.11, and pyproject.toml asks for >="),
        ({".python-version": "2.7.18"}, "3.8 to 3.14"),
        ({"job.yaml": JOB + "python: latest"}, "the job file asks for 'latest'"),
        ({"job.yaml": JOB + "python: 3.1"}, "3.8 to 3.14"),
    ],
)
def test_what_no_python_suits_is_refused_with_its_source(tmp_path, files, says):
    with pytest.raises(BadInput) as refusal:
        chosen(tmp_path, files)

    assert says in refusal.value.cause
