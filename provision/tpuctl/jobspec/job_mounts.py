"""Checks a job file's `mounts` and `file_mounts`. A mount hides whatever was in its place."""

import posixpath
import re
from pathlib import Path, PurePosixPath

from tpuctl.jobspec.document import Document, Place
from tpuctl.jobspec.ignore import is_shipped
from tpuctl.jobspec.job_keys import JobFile
from tpuctl.protocol.runs import Mount

_HOME = "/home/tpuctl"
_URL = re.compile(r"gs://[a-z0-9][-a-z0-9_.]+[a-z0-9](/[^\x00-\x1f*$]*)?")
_NEEDED = re.compile(
    r"/(home|opt|tmp)?"
    r"|/(bin|boot|dev|etc|lib|lib32|lib64|proc|root|run|sbin|snap|sys|usr|var)(/.*)?"
    r"|/(opt/tpuctl|tmp/tpu_logs)(/.*)?"
    r"|/home/[^/]+(/(run|work|\.(?!cache/)[^/]*)(/.*)?)?"
)


def mounts_of(document: Document, file: JobFile, folders: dict[str, Path]) -> tuple[Mount, ...]:
    asked: dict[Place, str] = {("mounts", path): url for path, url in file.mounts.items()}
    for path, mount in file.file_mounts.items():
        asked["file_mounts", path] = mount.source
        if mount.mode != "mount" and isinstance(document.fields["file_mounts"][path], dict):
            cause = f"The mode of {path} can only be MOUNT."
            remedy = "Remove `mode`, or copy the files in `setup` with `gcloud storage cp -r`."
            raise document.wrong(("file_mounts", path, "mode"), cause, remedy)
    mounts: list[Mount] = []
    for place, url in asked.items():
        if not _URL.fullmatch(url := url.strip()):
            raise document.wrong(
                place,
                f"`{place[0]}` cannot take {url!r} for {place[1]}.",
                "Write PATH: gs://BUCKET/FOLDER, with no variables or wildcards. Local folders "
                "go under `workdir` or `include`.",
            )
        path = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", _HOME, str(place[1]).strip())
        path = posixpath.normpath(re.sub("/+", "/", path))
        if why := _unfit(path, mounts, folders):
            cause = f"Nothing can be mounted at {place[1]!r}: {why}."
            raise document.wrong(place, cause, "Use a folder of its own, such as /mnt/data.")
        # SkyPilot copies these, so a job may change or delete them and mean no harm to the bucket.
        copied = place[0] == "file_mounts" and file.file_mounts[str(place[1])].mode == "copy"
        mounts.append(Mount(path, url.rstrip("/"), read_only=copied))
    return tuple(mounts)


def _unfit(path: str, earlier: list[Mount], folders: dict[str, Path]) -> str | None:
    pure = PurePosixPath(path)
    if re.search(r"[\x00-\x1f$]|^~", path):
        return "a path has no variables or control characters"
    if path == "." or ".." in pure.parts:
        return "it must be inside the working folder, or absolute"
    if _NEEDED.fullmatch(path):
        return "the host needs what is there"
    for other in earlier:
        if pure.is_relative_to(other.path) or PurePosixPath(other.path).is_relative_to(pure):
            return f"it overlaps the mount at {other.path}"
    if not pure.is_absolute():
        local = folders[""] / path
        full = local.is_file() or (local.is_dir() and any(local.iterdir()))
        if pure.parts[0] in folders or (full and is_shipped(local, folders[""])):
            return "it would hide files that the job ships, unless .tpuctlignore lists them"
    return None
