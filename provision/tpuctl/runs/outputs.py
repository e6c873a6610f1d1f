"""Brings every host's outputs into one local folder."""

import base64
import hashlib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import google_crc32c

from tpuctl.cloud.objects import ObjectStore
from tpuctl.parallel import parallel_map
from tpuctl.protocol import paths
from tpuctl.protocol.store import Entry, Store

LOGS_FOLDER = "tpuctl-logs"


def layout(store: Store, run: int) -> dict[PurePosixPath, Entry]:
    prefix = paths.outputs(run)
    return merge([(entry.path.removeprefix(prefix), entry) for entry in store.entries(prefix)])


def merge(stored: Sequence[tuple[str, Entry]]) -> dict[PurePosixPath, Entry]:
    """Takes "WORKER/path" names. Where hosts disagree, the higher-numbered go to worker-N/."""
    placed: dict[PurePosixPath, Entry] = {}
    # Nothing may land in the folder of logs either, so it counts as a file.
    files, folders = {PurePosixPath(LOGS_FOLDER)}, set[PurePosixPath]()
    for name, entry in sorted(stored, key=lambda item: (item[0].find("/"), item[0])):
        # The console makes such an object for each new folder.
        if name.endswith("/") and not entry.size:
            continue
        worker, _, rest = name.partition("/")
        odd = PurePosixPath(f"renamed-{hashlib.sha256(name.encode()).hexdigest()[:12]}")
        safe = re.fullmatch("[0-9]{1,9}", worker) and all(map(_is_file_name, rest.split("/")))
        choices = (
            (PurePosixPath(rest), PurePosixPath(f"worker-{int(worker)}", rest)) if safe else ()
        )
        for path in (*choices, odd):
            # As macOS compares names.
            key = PurePosixPath(unicodedata.normalize("NFC", str(path)).casefold())
            twin = placed.get(path)
            if (
                twin
                and twin.checksum
                and (twin.size, twin.checksum) == (entry.size, entry.checksum)
            ):
                break
            if key not in files and key not in folders and files.isdisjoint(key.parents):
                placed[path] = entry
                files.add(key)
                folders.update(key.parents)
                break
    return placed


def _is_file_name(part: str) -> bool:
    return part not in ("", ".", "..") and "\0" not in part and len(part.encode()) <= 255


def download(store: ObjectStore, files: dict[PurePosixPath, Entry], folder: Path) -> None:
    def fetch(path: PurePosixPath) -> None:
        # The folder may be one of the user's own, with links in it.
        if not (folder / path).parent.resolve().is_relative_to(folder.resolve()):
            raise OSError(f"{folder / path.parent} is a link that leads out of the folder")
        if not _same(folder / path, files[path]):
            store.download(files[path].path, folder / path)

    folder.mkdir(parents=True, exist_ok=True)
    parallel_map(fetch, files)


def _same(file: Path, entry: Entry) -> bool:
    if not file.is_file() or file.stat().st_size != entry.size:
        return False
    checksum = google_crc32c.Checksum()
    with file.open("rb") as content:
        while block := content.read(1 << 20):
            checksum.update(block)
    return base64.b64encode(checksum.digest()).decode() == entry.checksum
