"""Finds other Python versions, for the tests that stand in for a freshly booted host."""

import os
import shutil
import subprocess
from pathlib import Path

# Read on import, because every test runs with the TPUCTL_* variables cleared.
_NAMED = {name: path for name, path in os.environ.items() if name.startswith("TPUCTL_TEST_PYTHON_")}


def find_python(version):
    """Return the path of a working interpreter for a version such as "3.10", or None."""
    for candidate in _candidates(version):
        if candidate and (interpreter := _interpreter(candidate, version)):
            return interpreter
    return None


def _candidates(version):
    variable = "TPUCTL_TEST_PYTHON_" + version.replace(".", "_")
    yield os.environ.get(variable) or _NAMED.get(variable)
    for folder in os.get_exec_path():
        yield shutil.which(f"python{version}", path=folder)
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/{version}.*/bin/python"), reverse=True)


def _interpreter(candidate, version):
    # A pyenv shim is on PATH even for a version that is not selected, and then only fails.
    # One that works is swapped for its target, which also runs in a cleared environment.
    probe = "import sys; print('%d.%d' % sys.version_info[:2]); print(sys.executable)"
    try:
        done = subprocess.run([candidate, "-c", probe], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found, _, executable = done.stdout.strip().partition("\n")
    return Path(executable) if done.returncode == 0 and found == version else None
