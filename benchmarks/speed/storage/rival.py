"""`gcloud storage` at its best, and the files that both sides move."""

import copy
import os
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from benchmarks.speed.rig import Rig
from tpuctl.sim.storage.store import WRITE_INTERVAL
from tpuctl.sim.wire import Request

MB = 10**6
_MAX_COMPONENTS = 32
_PROCESSES_AND_THREADS = ((1, 32), (2, 16), (4, 16))


@dataclass(frozen=True)
class Files:
    name: str
    count: int
    size: int
    """Of each."""

    def write(self, folder: Path, prefix: str = "") -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(self.count):
            with (folder / f"{prefix}{number:05d}.bin").open("wb") as file:
                for done in range(0, self.size, 8 * MB):
                    file.write(os.urandom(min(8 * MB, self.size - done)))
        return folder

    def check(self, folder: Path, times: int = 1) -> None:
        sizes = [file.stat().st_size for file in folder.rglob("*.bin")]
        assert sizes == [self.size] * self.count * times, f"{folder} is not whole"


class Gcloud:
    """Its first copy tries several numbers of workers, `cp` and `rsync`. It keeps the fastest."""

    def __init__(self, it: Rig, files: Files, token: Callable[[], str] | None = None) -> None:
        """With a host's `token`, it pays that host's network costs."""
        self._user = it.user
        part = max(8 * MB, -(-files.size // _MAX_COMPONENTS))
        self._environment = it.user.environment | _properties(
            # Below it gcloud builds a MIME message, which is several times slower.
            resumable_threshold=MB,
            parallel_composite_upload_enabled=True,
            parallel_composite_upload_compatibility_check=False,
            parallel_composite_upload_threshold=16 * MB,
            parallel_composite_upload_component_size=part,
            sliced_object_download_threshold=16 * MB,
            sliced_object_download_component_size=4 * MB,
            sliced_object_download_max_components=_MAX_COMPONENTS,
        )
        self._token = token or (lambda: it.sim.token)
        self._best: tuple[str, int, int] | None = None

    def __str__(self) -> str:
        return "gcloud {} {}x{}".format(*self._best or "???")

    def copy(self, folders: Sequence[tuple[object, object]], clear: Callable[[], None]) -> float:
        """The seconds to copy each folder to its target, all at once. `clear` empties those."""

        def timed(way: tuple[str, int, int]) -> float:
            # The last try wrote the same names, and gcloud fails if one is written again so soon.
            time.sleep(WRITE_INTERVAL)
            clear()
            verb, processes, threads = way
            workers = _properties(process_count=processes, thread_count=threads)
            token = {"CLOUDSDK_AUTH_ACCESS_TOKEN": self._token()}

            def run(host: int, pair: tuple[object, object]) -> None:
                user = copy.copy(self._user)
                # In a shared folder, one host's rsync would delete the lists that another reads.
                own = _properties(rsync_files_directory=user.home / "rsync" / str(host))
                user.environment = self._environment | workers | token | own
                source = f"{pair[0]}/*" if verb == "cp" else pair[0]
                quiet = "--no-user-output-enabled"
                user.gcloud("storage", verb, "-r", quiet, source, f"{pair[1]}/")

            began = time.perf_counter()
            with ThreadPoolExecutor(len(folders)) as pool:
                list(pool.map(run, range(len(folders)), folders))
            return time.perf_counter() - began

        if self._best:
            return timed(self._best)
        tried = {way: timed(way) for way in (("cp", *each) for each in _PROCESSES_AND_THREADS)}
        rsync = ("rsync", *min(tried, key=tried.__getitem__)[1:])
        tried[rsync] = timed(rsync)
        self._best = min(tried, key=tried.__getitem__)
        return tried[self._best]


def delete_objects(it: Rig, unwanted: Callable[[str], bool]) -> None:
    """The simulator keeps them in memory."""
    owner, bucket = {"authorization": f"Bearer {it.sim.token}"}, it.bucket
    for name in filter(unwanted, it.sim.state()["objects"][bucket]):
        target = f"/storage/v1/b/{bucket}/o/{quote(name, '')}"
        it.sim.handle(Request("DELETE", target, owner, b""))


def empty(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)


def _properties(**values: object) -> dict[str, str]:
    return {f"CLOUDSDK_STORAGE_{name.upper()}": str(value) for name, value in values.items()}
