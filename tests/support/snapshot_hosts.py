"""The hosts of a run with the agent's own saving code, real folders, and the simulator's bucket.

There are no processes and no threads: a test writes the job's files, and moves a virtual clock.
"""

import contextlib
import io
import itertools
import math
import os
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from tpuctl.agent.gcp.http import Api, Reply, Span
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.host.machine import Machine
from tpuctl.agent.run.saving.attempt_files import AttemptFiles
from tpuctl.agent.run.workspace import Workspace
from tpuctl.agent.sync.mid_save.job_end import JobEnd
from tpuctl.agent.sync.snapshots.resume import copy_resumed_run
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.hosts import HostConfig
from tpuctl.protocol.runs.records import Resumption, RunRequest
from tpuctl.protocol.snapshots.saved_run import SavedRun
from tpuctl.runs import outputs
from tpuctl.runs.download import Download
from tpuctl.sim.simulator import Simulator
from tpuctl.sim.wire import Request

SHELF = Location("shelf")


class Cloud:
    """A clock, and a bucket whose every request a test can watch or fail."""

    def __init__(self):
        self.now = 1_800_000_000.0
        self.sim = Simulator(clock=self.time, seed=1)
        self.before_request = lambda method, url: None
        create = f"/storage/v1/b?project={self.sim.project}"
        owner = {"authorization": f"Bearer {self.sim.token}"}
        self.sim.handle(Request("POST", create, owner, b'{"name": "shelf"}'))

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def token(self, *, fresh=False):
        return self.sim.token

    def bucket(self):
        return Bucket(Api(self._send, self, self), "http://storage.invalid", SHELF)

    def names(self, prefix=""):
        return [entry.path for entry in self.bucket().entries(prefix)]

    def holds(self, text):
        return any(text.encode() in self.sim.read_object("shelf", name) for name in self.names())

    def _send(self, method, url, headers, body):
        self.before_request(method, url)
        parts, sink = urlsplit(url), None
        if isinstance(body, Span):
            sink, body = (body, b"") if method == "GET" else (None, b"".join(body))
        named = {"host": parts.netloc, **{name.lower(): value for name, value in headers.items()}}
        reply = self.sim.handle(Request(method, f"{parts.path}?{parts.query}", named, body))
        if sink and reply.status < 300:
            sink.fill(io.BytesIO(reply.body).read)
        return Reply(reply.status, {k.lower(): v for k, v in reply.headers.items()}, reply.body)


def texts(folder):
    """Every file with its text, and every link with its target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink():
                found[name] = f"-> {path.readlink()}"
            elif path.is_file():
                found[name] = path.read_text(errors="replace")
    return found


class Disk:
    """Paths are from `folder`, and files are dated by the virtual clock."""

    def __init__(self, folder, cloud):
        self.folder, self.cloud, self.open_files = folder, cloud, {}

    def write(self, name, text="x", mode="w"):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open(mode + "b") as opened:
            opened.write(text if isinstance(text, bytes) else text.encode())
        self.cloud.sleep(0.001)
        os.utime(file, (self.cloud.now,) * 2)
        return file

    def append(self, name, text):
        return self.write(name, text, "a")

    def replace(self, name, text="x"):
        self.write(f"{name}.tmp", text).rename(self.folder / name)

    def remove(self, name):
        path = self.folder / name
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def hold_open(self, name, text="", mode="w"):
        file = self.write(name, text, mode)
        self.open_files[file.stat().st_ino, file.name] = math.inf

    def close_all(self):
        self.open_files = {}

    def writers(self):
        return dict(self.open_files)

    def texts(self, inside=""):
        return texts(self.folder / inside)


class Host(Disk):
    """Its paths begin with checkpoints/, outputs/ or code/."""

    def __init__(self, gang, rank, hosts):
        machine = Machine(gang.root / f"host-{next(gang.serials)}", {})
        config = HostConfig("c", "id", "p", "z", "c-tpu-1", "tpu", "v2-8", hosts, SHELF)
        self.space = Workspace(machine, Identity(config, rank, ()), gang.request, gang.attempt)
        super().__init__(self.space.folder, gang.cloud)
        self.space.clear()
        self.said, self.bucket, self.ended = [], gang.cloud.bucket(), False
        copy_resumed_run(self.bucket, gang.request, leads=True, now=gang.cloud.now)
        say, in_run = self.said.append, gang.changed_in_run
        self.files = AttemptFiles(self.space, self.bucket, gang.cloud, say, in_run)
        with self.files.timed():
            self.files.restore_before_setup(gang.secrets)
        for name, text in gang.code.items():
            self.write(f"code/{name}", text)
        self.files.inotify.start()
        self.saver = self.files.restore_after_setup(self.writers)

    def end(self, code=0, **more):
        self.ended = True
        failed = {"failed_at": self.cloud.now} if code and "sigterm_at" not in more else {}
        return self.files.save_final(JobEnd(code, self.cloud.now, **failed, **more))


class Gang:
    def __init__(self, root):
        self.root, self.cloud, self.serials = root, Cloud(), itertools.count()
        self.request = RunRequest(1, "1-job-abcd", "job", "id", 0.0, "true")
        self.attempt, self.hosts, self.code, self.secrets = 0, [], {}, ()
        self.changed_in_run = lambda _: True

    def start(self, hosts=None, *, same_machines=False, **request):
        """The next attempt, on new machines. The last one's are gone without a word."""
        self.serials = itertools.count() if same_machines else self.serials
        count = hosts or len(self.hosts) or 1
        self.close()
        self.attempt, self.request = self.attempt + 1, replace(self.request, **request)
        for rank in range(count):
            self.hosts.append(Host(self, rank, count))
        return self.hosts if count > 1 else self.hosts[0]

    def resume(self, hosts=None):
        """As `run --resume`."""
        earlier, self.attempt = self.request.number, 0
        return self.start(hosts, number=earlier + 1, resumes=Resumption(SHELF, earlier))

    def rest(self, seconds=6.0, hosts=None):
        """Long enough, by default, for a snapshot of what has been written."""
        until = self.cloud.now + seconds
        while self.cloud.now < until:
            for host in hosts or self.hosts:
                if not host.ended:
                    host.saver.step()
            self.cloud.sleep(0.25)

    @property
    def saved(self):
        return SavedRun(self.cloud.bucket(), self.request.number)

    def fetch(self, folder=None, *, checkpoints=False):
        bucket, folder = self.cloud.bucket(), folder or self.root / f"to-{next(self.serials)}"
        choose = outputs.of_checkpoints if checkpoints else outputs.of_outputs
        with Download(
            folder, self.request.id, self.root / "laptop", checkpoints=checkpoints
        ) as self.download:
            self.download.fetch(bucket, choose(self.saved))
        return texts(folder)

    def close(self):
        while self.hosts:
            self.hosts.pop().files.close()


@contextlib.contextmanager
def gang_in(root):
    with contextlib.closing(Gang(root)) as gang, contextlib.closing(gang.cloud.sim):
        yield gang
