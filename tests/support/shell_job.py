"""A small shell job, which a test can watch and hold because process hosts share its disk."""

import json

from support.process_cluster import until

# `hold NAME` waits until the test releases NAME. It outlasts a signal that kills its `sleep`.
_PRELUDE = """\
me=$TPUCTL_WORKER_ID attempt=$TPUCTL_ATTEMPT
hold() { until [ -e "$NOTES/$1" ] || [ -e "$NOTES/over" ]; do sleep 0.1 || true; done; }
"""


class ShellJob:
    """The job and the test leave files for each other in $NOTES."""

    def __init__(self, folder):
        self.folder, self.notes = folder / "job", folder / "notes"
        self.folder.mkdir()
        self.notes.mkdir()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # A failed test must not leave its run in the way of the next.
        self.release("over")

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

    def until_noted(self, pattern, count=2):
        until(lambda: len(self.noted(pattern)) == count)

    def read(self, name):
        return (self.notes / name).read_text()

    def read_all(self, pattern):
        return [self.read(name) for name in self.noted(pattern)]
