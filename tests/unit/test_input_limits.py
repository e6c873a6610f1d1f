"""Input past a limit is refused by name, in a process with little memory and time."""

import json
import os
import subprocess
import sys

import pytest

# The limits come first, so that they also hold for the imports. macOS has none on memory.
PROGRAM = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
import json
from pathlib import Path
from tpuctl.cluster.runs.prepare import PreparedJob
from tpuctl.config.settings import Settings
from tpuctl.errors import BadInput
from tpuctl.jobspec.setup_cache_key import setup_key
from tpuctl.runs.staging.files import list_files
given, options = json.loads(sys.argv[1])
try:
    settings = Settings()
    settings.project
    if given == "push":
        list_files(Path.cwd())
    prepared = PreparedJob.of(settings, given, ["a"], options)
    setup_key(prepared.job.setup, prepared.bundle, prepared.job.envs, "run")
    print("accepted")
except BadInput as error:
    print(error.problem, error.cause, error.remedy)
"""


def huge(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.truncate(path, 50 * 10**9)


def deep(path):
    path.joinpath(*"d" * 150).mkdir(parents=True)


def bomb(head, first, each):
    levels = (f"  - &a{n} {each.replace('_', ','.join([f'*a{n - 1}'] * 9))}" for n in range(1, 12))
    return "\n".join([f"run: echo\n{head}\n  - &a0 {first}", *levels])


def lines(pattern, count):
    return "".join(pattern.format(number) + "\n" for number in range(count))


def notebook(source):
    return json.dumps({"cells": [{"cell_type": "code", "source": source}]})


ENV = {"env_file": "e"}
ALIASED = f"run: echo\ndescription: &a {'x' * 100_000}\nenvs:\n{lines('  V{}: *a', 9000)}"
CASES = {
    "job file": (".", {}, {"job.yaml": huge}, "limit for a job file is 250.0 kB"),
    "aliases": (".", {}, {"job.yaml": bomb("outputs:", "[x]", "[_]")}, "20,000 values"),
    "merges": (".", {}, {"job.yaml": bomb("envs:\n  <<:", "{}", "{<<: [_]}")}, "20,000 values"),
    "one long alias": (".", {}, {"job.yaml": ALIASED}, "1,000,000 characters"),
    "merge of itself": (".", {}, {"job.yaml": "envs: &a {<<: *a}"}, "limit is 20 levels"),
    "yaml depth": (".", {}, {"job.yaml": "run: " + "[" * 50_000}, "limit is 20 levels"),
    "command": (".", {}, {"job.yaml": "run: echo " + "x" * 200_000}, "limit is 128.0 kB"),
    "settings": ("t.py", {}, {"tpuctl.toml": huge}, "is 500.0 kB"),
    "toml depth": ("t.py", {}, {"tpuctl.toml": "a = " + "[" * 50_000}, "limit is 20 levels"),
    "dotted key": ("t.py", {}, {"tpuctl.toml": "a." * 200_000 + "a = 1"}, "limit is 20 levels"),
    "gcloud": ("t.py", {}, {"gcloud/configurations/config_default": huge}, "is 500.0 kB"),
    "env file": ("t.py", ENV, {"e": huge}, "limit for an env file is 1.0 MB"),
    "endless env file": ("t.py", {"env_file": "/dev/zero"}, {}, "is 1.0 MB"),
    "variable": ("t.py", ENV, {"e": "A=" + "x" * 200_000}, "limit is 128.0 kB"),
    "variables": ("t.py", ENV, {"e": lines("V{}=", 100_000)}, "limit is 10,000"),
    "ignore file": ("t.py", {}, {".gitignore": huge}, "limit for an ignore file is 1.0 MB"),
    "patterns": ("t.py", {}, {".gitignore": "a\n" * 400_000}, "limit is 20,000 patterns"),
    "wildcards": ("t.py", {}, {".tpuctlignore": "*a" * 40 + "b", "a" * 99: ""}, "10 wildcards"),
    "requirements": ("t.py", {}, {"requirements.txt": huge}, "is 2.0 MB"),
    "included": ("t.py", {}, {"requirements.txt": "-r a.txt", "a.txt": huge}, "is 2.0 MB"),
    "pyproject": ("t.py", {}, {"pyproject.toml": huge}, "is 2.0 MB"),
    "notebook": ("n.ipynb", {}, {"n.ipynb": huge}, "limit for a notebook is 100.0 MB"),
    "notebook values": ("n.ipynb", {}, {"n.ipynb": "[" + "{}," * 3_000_000}, "of 5,000,000"),
    "notebook depth": ("n.ipynb", {}, {"n.ipynb": "[" * 100_000}, "Python's limit"),
    "script": ("t.py", {}, {"t.py": huge}, "limit is 250.0 MB"),
    "ignored script": ("t.py", {}, {"t.py": huge, ".gitignore": "t.py"}, "is 250.0 MB"),
    "folders": ("t.py", {}, {"d": deep}, "limit is 100 levels"),
    "pushed folders": ("push", {}, {"d": deep}, "limit is 100 levels"),
    "manifest": ("push", {}, {"manifest.json": huge}, "is 50.0 MB"),
    "long lines": ("t.py", {}, {"t.py": "import " * 140_000 + "\n" + '"\\' * 400_000}, "accepted"),
    "many lines": ("n.ipynb", {}, {"n.ipynb": notebook("a\n" * 2_000_000)}, "accepted"),
    "blank lines": (".", {}, {"job.yaml": "run: |\n a" + "\n" * 100_000 + " b"}, "accepted"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_outsized_input_gets_a_short_answer_that_states_the_limit(case, tmp_path):
    given, options, files, expected = CASES[case]
    for name, content in {"t.py": "", **files}.items():
        content(tmp_path / name) if callable(content) else (tmp_path / name).write_text(content)

    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, json.dumps([given, options])],
        cwd=tmp_path,
        env={**os.environ, "CLOUDSDK_CONFIG": str(tmp_path / "gcloud")},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert expected in done.stdout
    assert len(done.stdout) < 1000
