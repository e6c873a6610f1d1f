"""Small shell jobs, which a test can watch and hold because hosts share its disk."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

# `hold NAME` waits until the test releases NAME, or is over.
_PRELUDE = """\
me=$TPUCTL_WORKER_ID
hold() { until [ -e "$NOTES/$1" ] || [ -e "$NOTES/over" ]; do sleep 0.1; done; }
"""


@dataclass(frozen=True)
class ShellJob:
    folder: Path
    notes: Path
    """$NOTES to the job: where it and the test leave files for each other."""

    def write(self, run, *, setup="", **more):
        keys = {"name": "shell", "run": _PRELUDE + run, "envs": {"NOTES": str(self.notes)}}
        if setup:
            keys["setup"] = _PRELUDE + setup
        (self.folder / "job.yaml").write_text(json.dumps(keys | more))
        return self.folder

    def release(self, name):
        (self.notes / name).touch()

    def noted(self, pattern):
        return sorted(path.name for path in self.notes.glob(pattern))

    def read(self, name):
        return (self.notes / name).read_text()


@pytest.fixture
def job(tmp_path):
    made = ShellJob(tmp_path / "job", tmp_path / "notes")
    made.folder.mkdir()
    made.notes.mkdir()
    yield made
    # A failed test must not leave its run in the way of the next.
    made.release("over")
