"""The last commit that wrote format 1, taken from git history and run on today's dependencies."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "7e2c62a"
_REPOSITORY = Path(__file__).parents[2]


def install(folder):
    """Return its `tpuctl` executable."""
    command = ["git", "-C", _REPOSITORY, "archive", COMMIT, "provision", "templates", "jobs"]
    archive = subprocess.run(command, capture_output=True, check=False)
    assert archive.returncode == 0, f"This test needs the whole git history: {archive.stderr}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    executable = folder / "tpuctl"
    executable.write_text(
        f"#!{sys.executable}\n"
        f"import sys; sys.path.insert(0, {str(folder / 'provision')!r})\n"
        "from tpuctl.cli.main import main; main()\n"
    )
    executable.chmod(0o755)
    return executable
