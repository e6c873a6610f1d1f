"""What the cases act through: the project, and a cluster in it."""

import json
import secrets
import tempfile
import time
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from live.case import NotRun
from tpuctl.api.client import Client
from tpuctl.api.cluster import Cluster
from tpuctl.cloud.transport.retry import TIMEOUT
from tpuctl.config.settings import Settings
from tpuctl.protocol.bucket.store import Location
from tpuctl.resources import labels

PREFIX = "tpuctl-live-"
"""Begins the name of everything that is made."""
OWNER = "tpuctl-live-owner"
"""The label on what belongs to no cluster."""


class Project:
    def __init__(self, arguments, folder, on_event):
        self.arguments, self.folder = arguments, folder
        # In a folder of its own, so that no tpuctl.toml changes what is asked for.
        self.client = Client(
            project=arguments.project,
            sim=arguments.sim or None,
            settings=Settings(folder=folder),
            on_event=on_event,
        )
        self.session = self.client._session
        self.cloud, self.id = self.session.cloud, self.session.cloud.project
        self.simulated = self.session.settings.simulated
        self.zone = ""
        """Where the small slices go, once that is planned."""
        self.refusals = []
        """The zones' refusals that were met on the way."""
        self._removals = []

    @property
    def region(self):
        return self.zone.rpartition("-")[0]

    @property
    def tpu_zone(self):
        return f"projects/{self.id}/locations/{self.zone}"

    def new_name(self):
        return PREFIX + secrets.token_hex(4)

    def call(self, api, method, target, body=None, query=None):
        """One request, with no retry and no translation. Returns its status and its JSON."""
        connection = self.cloud.setup.project.api.connection  # It names no quota project.
        reply = connection.session(api).request(
            method, connection.endpoint(api) + target, json=body, params=query, timeout=TIMEOUT
        )
        return (200, reply.json()) if reply.status_code < 300 else (reply.status_code, reply.text)

    def until(self, condition, seconds, what):
        """Returns the condition's value, and how long it took."""
        began = time.monotonic()
        while not (value := condition()):
            assert time.monotonic() < began + seconds, f"{what}: not within {seconds} s"
            time.sleep(0.2 if self.simulated else 3.0)
        return value, round(time.monotonic() - began)

    def will_remove(self, what, remove):
        """Called before the thing is made, since a create that fails may have taken effect."""
        self._removals.append((what, remove))

    def clean_up(self, keeping=0):
        """Removes all but the first `keeping`, whatever fails. Returns what may be left."""
        left = []
        while len(self._removals) > keeping:
            what, remove = self._removals[-1]
            try:
                remove()
            except Exception as error:
                left.append(f"{what}: {error}")
            self._removals.pop()
        return left

    @property
    def made(self):
        return len(self._removals)

    def new_bucket(self, region):
        """It holds one object, named `file`, and is removed after the case."""
        name = self.new_name()
        self.will_remove(f"bucket {name}", lambda: self.remove_bucket(name))
        self.cloud.storage.create(name, region, {OWNER: self.session.owner})
        self.session.store(Location(name)).write("file", b"saw: the file\n")
        return name

    def remove_bucket(self, name):
        if self.cloud.storage.get(name):
            store = self.session.store(Location(name))
            for entry in store.entries(""):
                store.delete(entry.path)
            self.cloud.storage.delete(name)

    def take_down(self, name):
        return self.client.plan_down(name, purge=True).apply(yes=True)


@dataclass(frozen=True)
class Coming:
    """A cluster whose `up` is under way."""

    project: Project
    name: str
    up: Future

    def catch(self, machines, state):
        """Its machine, as soon as that is in this state. `machines` lists the candidates."""

        def seen():
            ended = self.up.done()
            own = (each for each in machines() if each.labels.get(labels.CLUSTER) == self.name)
            found = next((each for each in own if each.state == state), None)
            if ended and not found:
                raise NotRun(f"it was never seen {state}. {self.up.exception() or ''}")
            return found

        return self.project.until(seen, 1200, state)[0]


@dataclass(frozen=True)
class Slice:
    project: Project
    cluster: Cluster

    @property
    def record(self):
        return self.cluster._ref.record

    @property
    def resource(self):
        """As it was when `up` returned."""
        return self.record.resource("tpu")

    @property
    def hosts(self):
        return self.record.spec("tpu").hosts

    def start(self, files, job, arguments=(), **options):
        """`job` is one of `files`, which are all that is shipped."""
        folder = Path(tempfile.mkdtemp(dir=self.project.folder))
        for name, text in files.items():
            (folder / name).write_text(text)
        return self.cluster.run(folder / job, arguments, yes=True, **options)

    def shell(self, script, **keys):
        """Runs it as a job, which must succeed. Returns what it printed after `saw:`."""
        job = json.dumps({"run": script, "setup": "true", **keys})
        return self.finish(self.start({"job.yaml": job}, "job.yaml"))

    def finish(self, run):
        printed = []
        info = run.logs(printed.append, follow=True, workers="all")
        # A piece of output may end inside a line, so each worker's pieces are joined first.
        logs = defaultdict(bytes)
        for output in printed:
            logs[output.worker] += output.data
        lines = [
            line for log in logs.values() for line in log.decode(errors="replace").splitlines()
        ]
        assert info.state == "succeeded", f"{info.reason}. {' | '.join(lines[-5:])}"
        seen = (line.partition("saw: ")[2] for line in lines if line.startswith("saw: "))
        return "; ".join(dict.fromkeys(seen))
