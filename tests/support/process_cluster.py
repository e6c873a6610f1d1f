"""A user with a cluster on process hosts, and the means to watch and disturb it."""

import json

from support.executable import EMPTY_CLOUD, PATIENCE, Tpuctl
from support.waiting import eventually

ONE_HOST, TWO_HOSTS = "v2-8", "v5p-16"

# `hold NAME` waits until the test releases NAME. It outlasts a signal that kills its `sleep`.
_PRELUDE = """\
me=$TPUCTL_WORKER_ID attempt=$TPUCTL_ATTEMPT
hold() { until [ -e "$NOTES/$1" ] || [ -e "$NOTES/over" ]; do sleep 0.1 || true; done; }
"""


def until(condition):
    return eventually(condition, timeout=PATIENCE / 2)


def up(size, *more):
    return ("up", "--zone", "us-central1-a", "--size", size, "--spot", *more)


class Survivor(Tpuctl):
    def __init__(self, folder):
        super().__init__(folder)
        self.environment["TPUCTL_SIM"] = "1"

    @property
    def node(self):
        (node,) = self.simulator.state()["nodes"]
        return node["name"]

    def changes(self, call, effect):
        return [c for c in self.simulator.history() if (c["call"], c["effect"]) == (call, effect)]

    def program(self, word, host):
        """The process with `word` in its command, on the host whose folder's name has `host`."""
        found = [
            process
            for process in self.host_processes()
            if host in process.info["environ"]["TPUCTL_ROOT"].rpartition("/")[2]
            and any(part.endswith(word) for part in process.info["cmdline"] or ())
        ]
        # A child that has forked and not yet become another program looks like its parent.
        return min(found, key=lambda process: process.create_time(), default=None)

    def assert_never_two_slices(self):
        alive = 0
        for change in self.simulator.history():
            if change["call"].startswith("nodes."):
                alive += {"creating": 1, "deleted": -1}.get(change["effect"], 0)
                assert alive <= 1, change

    def assert_nothing_is_left(self):
        assert self.simulator.state() == EMPTY_CLOUD
        until(lambda: not self.host_processes())


class Script:
    """A shell job. It and the test leave files for each other in $NOTES."""

    def __init__(self, folder):
        self.folder, self.notes = folder / "job", folder / "notes"
        self.folder.mkdir()
        self.notes.mkdir()

    def write(self, run, *, setup=""):
        keys = {"name": "shell", "run": _PRELUDE + run, "envs": {"NOTES": str(self.notes)}}
        if setup:
            keys["setup"] = _PRELUDE + setup
        (self.folder / "job.yaml").write_text(json.dumps(keys))
        return self.folder

    def release(self, name):
        (self.notes / name).touch()

    def noted(self, pattern):
        return sorted(path.name for path in self.notes.glob(pattern))

    def until_noted(self, pattern, count=2):
        until(lambda: len(self.noted(pattern)) == count)

    def read(self, pattern):
        return [(self.notes / name).read_text() for name in self.noted(pattern)]
