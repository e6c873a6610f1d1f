"""The real command line against a simulator with inline hosts, on a virtual clock."""

import contextlib
import fnmatch
import io
import json
import re
import shlex
from dataclasses import dataclass
from unittest import mock

from support.inline import transport
from support.inline.hosts import inline_simulator
from support.sweeps.traps import Kill, Killed, Pause, is_a
from tpuctl import parallel
from tpuctl.agent.sync.homes import work_folders
from tpuctl.api.client import Client
from tpuctl.cli.invocation import Invocation
from tpuctl.cli.main import execute
from tpuctl.config.settings import Settings
from tpuctl.protocol.bucket.codec import decode
from tpuctl.protocol.bucket.store import Entry, Location, Stored
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.snapshots.manifests import CHECKPOINTS
from tpuctl.protocol.snapshots.saved_run import SavedRun
from tpuctl.resources import bootstrap
from tpuctl.session import Session
from tpuctl.sim.faults import Fault
from tpuctl.sim.wire import Request
from tpuctl.simulation import select

ME = "you@example.com"
UP = "up -n bert --zone us-central1-a --size v2-32 --spot"
UP_SMALL = "up -n bert --zone us-central1-b --size v2-8 --spot"
THEIRS = "theirs"
ADOPT = f"up -n bert --adopt {THEIRS} --zone us-central1-a"
PROVISIONERS = {
    "node": UP_SMALL,
    "queued": f"{UP_SMALL} --queue",
    "flex-start": "up -n bert --zone us-east5-a --size v6e-8 --flex-start",
    "instance": "up -n bert --zone us-central1-b --size v6e-8 --spot --api compute",
    "group": "up -n bert --zone us-central1-a --size v5p-16 --spot --api compute",
}
"""An `up` for every way to get a slice."""
HARDWARE = (
    *("nodes", "queuedResources", "instances", "disks"),
    *("instanceGroupManagers", "resourcePolicies", "instanceTemplates", "secrets"),
)


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def steps(first, last):
    """What the scripted job prints."""
    return "".join(f"step {step}\n" for step in range(first, last + 1))


def short(resource):
    return resource.rpartition("/")[2]


class _Peek:
    """Reads a bucket without a request, so that no fault or trap meets it."""

    def __init__(self, sim, bucket, names):
        self.sim, self.location, self.names = sim, Location(bucket), names

    def entries(self, prefix):
        return [Entry(name, 0, 0) for name in self.names if name.startswith(prefix)]

    def read(self, path):
        assert path in self.names, f"lost work: {path} is missing"
        return Stored(self.sim.read_object(self.location.bucket, path), 0)


class Stage:
    def __init__(self, folder, latencies=None, pace=0.5, *, sweep=False):
        """In a `sweep` requests go one at a time, so that "the nth request" means one thing."""
        self.sim, self.hosts, self.clock = inline_simulator(latencies, pace=pace, seed=0)
        self.sim.base_url = f"http://{transport.ORIGIN}"
        self.hosts.adapter = self.adapter = transport.DirectAdapter(self.serve)
        self._sweep, self._cleanup = sweep, contextlib.ExitStack()
        self.root = folder
        self.traps = {}
        self._state = (None, None)
        self.folder = folder / "work"
        self.folder.mkdir(parents=True)
        self.environment = {
            **self.sim.environment(),
            "CLOUDSDK_CORE_ACCOUNT": ME,
            "CLOUDSDK_CONFIG": str(folder / "gcloud"),
            "TPUCTL_HOME": str(folder / "home"),
        }

    def __enter__(self):
        self._cleanup.callback(self.sim.close)
        # Inline hosts neither boot from the agent's archive nor have processes, and both are slow.
        self._cleanup.enter_context(mock.patch.object(bootstrap, "agent_zipapp", bytes))
        self._cleanup.enter_context(mock.patch.object(work_folders, "being_written", lambda _: {}))
        if self._sweep:
            self._cleanup.enter_context(parallel.max_threads(1))
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def serve(self, request):
        """Every request of the command line, and of the controller program, comes through here."""
        mine = request.headers.get("authorization") == f"Bearer {self.sim.token}"
        trap = self.traps.get("user" if mine else "controller")
        return trap(request, self.sim.handle) if trap else self.sim.handle(request)

    def kill(self, line, trap):
        """Run a command until the trap kills it. Returns whether it did."""
        self.traps["user"] = trap
        with contextlib.suppress(Killed):
            self(line)
        del self.traps["user"]
        return trap.sprung

    def kill_after(self, moment, line):
        assert self.kill(line, Kill(is_a(moment), after=True))

    def pause_before(self, moment, meanwhile):
        self.traps["user"] = Pause(is_a(moment), meanwhile=meanwhile)

    def add_unowned_node(self, name, zone="us-central1-b", **fields):
        node = {"acceleratorType": "v2-8", "runtimeVersion": "tpu-ubuntu2204-base", **fields}
        self.as_owner("POST", f"{zone}/nodes?nodeId={name}", node)

    def add_tpu_to_adopt(self, name=THEIRS, size="v2-32", zone="us-central1-a", **fields):
        """Returns its hosts once it is up. `ADOPT` adopts the default one."""
        external = {"networkConfig": {"enableExternalIps": True}}
        self.add_unowned_node(name, zone, acceleratorType=size, **external | fields)
        self.until(
            lambda: (short(self.nodes[-1]["name"]), self.nodes[-1]["state"]) == (name, "READY")
        )
        self.until(lambda: len(self.hosts.ssh.of(name)) == len(self.nodes[-1]["networkEndpoints"]))
        return self.hosts.ssh.of(name)

    def as_owner(self, method, path, body=None):
        """A call to the Cloud TPU API by someone else. `path` starts with the zone."""
        target = f"/v2/projects/{self.sim.project}/locations/{path}"
        token = self.sim.add_user("someone-else@example.com", ["roles/owner"])
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        data = b"" if body is None else json.dumps(body).encode()
        reply = self.sim.handle(Request(method, target, headers, data))
        assert reply.status == 200, reply.body

    def __call__(self, line, **environment):
        """Run a command line, and return what came of it."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = execute(shlex.split(line), Invocation(self.settings(**environment), self.clock))
        return Result(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())

    def ok(self, line, **environment):
        result = self(line, **environment)
        assert result.code == 0, result.err
        return result

    def settings(self, **environment):
        merged = {k: v for k, v in {**self.environment, **environment}.items() if v is not None}
        return Settings(merged, self.folder, self.adapter, self.hosts.ssh)

    def client(self, **environment):
        return Client(settings=self.settings(**environment), clock=self.clock)

    def session(self, **environment):
        return Session.open(select.resolve(self.settings(**environment), sim=False), self.clock)

    def colleague(self, email="ann@example.com", roles=("roles/owner",)):
        """The variables of another person, on another laptop."""
        return {
            "CLOUDSDK_AUTH_ACCESS_TOKEN": self.sim.add_user(email, roles),
            "CLOUDSDK_CORE_ACCOUNT": email,
            "TPUCTL_HOME": str(self.root / email),
        }

    def fault(self, kind, call="*", **more):
        return self.sim.inject(Fault(kind, call, **more))

    def interrupt(self):
        raise KeyboardInterrupt

    def wait(self, seconds):
        self.clock.sleep(seconds)

    def until(self, condition, seconds=600):
        deadline = self.clock.time() + seconds
        while not (found := condition()):
            assert self.clock.time() < deadline, "it did not happen in time"
            self.clock.sleep(1)
        return found

    def when(self, condition, action):
        """Do something once, in the middle of whatever is running when the condition comes true."""

        def check():
            if condition():
                self.clock.on_tick.remove(check)
                action()

        self.clock.on_tick.append(check)

    def after(self, seconds, action):
        due = self.clock.time() + seconds
        self.when(lambda: self.clock.time() >= due, action)

    @property
    def state(self):
        moment = (len(self.sim.history), self.clock.time())
        if self._state[0] != moment:
            self._state = (moment, self.sim.state())
        return self._state[1]

    @property
    def nodes(self):
        return self.state["nodes"]

    @property
    def instances(self):
        return self.state["instances"]

    @property
    def buckets(self):
        return self.state["buckets"]

    @property
    def node(self):
        (node,) = self.nodes
        return short(node["name"])

    @property
    def vm(self):
        (name,) = (vm["name"] for vm in self.instances if "-vm-" in vm["name"])
        return name

    @property
    def slices(self):
        """The names of the slices that have hosts, however they were got."""
        up = (n["name"] for n in self.nodes if n["state"] in ("CREATING", "READY"))
        vms = (vm["name"] for vm in self.instances if vm["status"] != "TERMINATED")
        found = (re.match(r".*-tpu\d*-\d+", short(name)) for name in (*up, *vms))
        return sorted({match[0] for match in found if match})

    @property
    def slice(self):
        (name,) = self.slices
        return name

    @property
    def hardware(self):
        state = self.state
        return [short(resource["name"]) for kind in HARDWARE for resource in state[kind]]

    @property
    def everything(self):
        return self.hardware + [bucket["name"] for bucket in self.buckets]

    @property
    def objects(self):
        return [name for names in self.state["objects"].values() for name in names]

    @property
    def record(self):
        (bucket,) = self.buckets
        return decode(ClusterRecord, self.sim.read_object(bucket["name"], "cluster.json"), "it")

    def lose_record(self):
        (bucket,) = self.buckets
        self.storage().store(Location(bucket["name"])).delete("cluster.json")

    def run(self, number=None):
        return self.client().cluster("bert").find_run(number).info()

    def finish(self, number=None, seconds=900):
        """Let time pass with no command running, until the run has its last verdict."""
        run = self.client().cluster("bert").find_run(number)
        for _ in range(seconds // 5):
            if (info := run.info()).finished:
                return info
            self.wait(5)
        raise AssertionError(f"the run did not finish: {info}")

    def has(self, pattern):
        return bool(fnmatch.filter(self.objects, pattern))

    def checkpoint(self, run=1):
        """The step that the scripted job would resume from. Raises if any of it is missing."""
        for bucket, names in self.state["objects"].items():
            saved = SavedRun(store := _Peek(self.sim, bucket, names), run)
            if saved.restorable:
                items = (each[0] for each in saved.versions(saved.restorable, CHECKPOINTS))
                files = {i.path: store.read(saved.prefix + i.source) for i in items if i.size}
                if files:
                    return int(files[f"step-{int(files['latest'].data)}/weights"].data)
        return 0

    def changes(self, call, effect=None):
        return [m for m in self.sim.history if m.call == call and effect in (None, m.effect)]

    @contextlib.contextmanager
    def unchanged(self):
        """Asserts that the user changes nothing in the cloud."""
        before = len(self.sim.history)
        yield
        assert [m for m in self.sim.history[before:] if m.principal == ME] == []

    def storage(self):
        """The user's own way into Cloud Storage."""
        return self.session().cloud.storage
