"""A bucket in memory, a virtual clock, and a folder whose files are dated by that clock."""

import os
import threading

from tpuctl.cluster.reconcile.memory_store import MemoryStore
from tpuctl.protocol.store import Location


class Shelf(MemoryStore):
    """Stands in for the agent's `Bucket`."""

    def __init__(self):
        super().__init__(Location("shelf"))
        self.uploads, self._lock = [], threading.Lock()
        self.during_next_upload = None

    def upload(self, path, file):
        with self._lock:
            mishap, self.during_next_upload = self.during_next_upload, None
            if mishap:
                mishap()
            self.write(path, file.read_bytes())
            self.uploads.append(path)

    def download(self, path, file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(self.read(path).data)

    def texts(self, prefix):
        return {
            e.path[len(prefix) :]: self.read(e.path).data.decode() for e in self.entries(prefix)
        }


class Disk:
    def __init__(self, folder, now=1_800_000_000.0):
        self.folder, self.now = folder, now
        folder.mkdir()

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        self.sleep(0.125)
        os.utime(file, (self.now, self.now))

    def texts(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path.read_text() for path in files}
