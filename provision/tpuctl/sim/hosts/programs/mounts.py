"""`gcsfuse` and the unmount commands. A mount is a plain copy, with a list of its files.

Runs without tpuctl on its path. Arguments: root, metadata host, storage URL, command, its own.
"""

import argparse
import contextlib
import hashlib
import http.client
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote, urlencode

_OPTIONS = frozenset(
    ("ro", "rw", "allow_other", "default_permissions", "noatime", "nodev", "noexec", "nosuid")
)
_WRITE_BITS = 0o222


class MountError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(allow_abbrev=False, add_help=False)

    def error(self, message: str) -> NoReturn:
        raise MountError(message)


class Bucket:
    def __init__(self, metadata: str, storage: str, name: str) -> None:
        path = "/computeMetadata/v1/instance/service-accounts/default/token"
        token = json.loads(_get(metadata, path, {"Metadata-Flavor": "Google"}))["access_token"]
        self._headers = {"Authorization": f"Bearer {token}"}
        self._host = storage.removeprefix("http://")
        self._objects = f"/storage/v1/b/{quote(name, safe='')}/o"

    def names(self, prefix: str) -> Iterator[str]:
        page: dict[str, Any] = {"nextPageToken": ""}
        while "nextPageToken" in page:
            query = urlencode({"prefix": prefix, "pageToken": page["nextPageToken"]})
            page = json.loads(_get(self._host, f"{self._objects}?{query}", self._headers))
            yield from (item["name"] for item in page.get("items", ()))

    def read(self, name: str) -> bytes:
        return _get(self._host, f"{self._objects}/{quote(name, safe='')}?alt=media", self._headers)


def main() -> None:
    root, metadata, storage, command, *arguments = sys.argv[1:]
    try:
        if command == "gcsfuse":
            _mount(Path(root), metadata, storage, arguments)
        elif command == "mountpoint":
            _probe(Path(root), arguments)
        else:
            _unmount(Path(root), command, arguments)
    except (MountError, OSError, http.client.HTTPException) as error:
        sys.exit(f"{command}: {error}")


def _mount(root: Path, metadata: str, storage: str, arguments: list[str]) -> None:
    options = _mount_options(arguments)
    folder = _inside(root, options.folder)
    if not folder.is_dir():
        raise MountError(f"mount point {options.folder} is not a directory")
    bucket = Bucket(metadata, storage, options.bucket)
    prefix = f"{options.only_dir.strip('/')}/".lstrip("/")
    names = {name.removeprefix(prefix) for name in bucket.names(prefix)}
    folders = {parent for name in names for parent in _parents(name)}
    made = []
    for name in sorted(name for name in names if _visible(name, names, options.implicit_dirs)):
        path = _inside(root, folder / name)
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        # Where an object and a folder share a name, the folder has it.
        if not name.endswith("/") and f"{name}/" not in folders:
            path.unlink(missing_ok=True)
            path.write_bytes(bucket.read(prefix + name))
            path.chmod(options.file_mode & ~(_WRITE_BITS * ("ro" in options.o)))
        made.append(name)
    record = _record(root, folder)
    record.parent.mkdir(exist_ok=True)
    record.write_text(json.dumps(made))
    sys.stderr.write(
        f"gcsfuse: this host is simulated, so {folder} is a copy of gs://{options.bucket}/{prefix} "
        "and not a mount. Later changes on either side do not reach the other.\n"
    )


def _mount_options(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser()
    parser.add_argument("--implicit-dirs", action="store_true")
    parser.add_argument("--only-dir", default="")
    parser.add_argument("-o", action="extend", type=lambda text: text.split(","), default=[])
    for flag in ("--uid", "--gid"):
        parser.add_argument(flag, type=int)
    for flag in ("--file-mode", "--dir-mode"):
        parser.add_argument(flag, type=_octal, default=0o644)
    parser.add_argument("bucket")
    parser.add_argument("folder")
    options = parser.parse_args(arguments)
    if unknown := set(options.o) - _OPTIONS:
        raise MountError(f"unknown mount option '{min(unknown)}'")
    if "/" in options.bucket:
        raise MountError(f"'{options.bucket}' is not a bucket's name")
    return options


def _octal(text: str) -> int:
    if not 0 <= (mode := int(text, 8)) <= 0o777:
        raise ValueError(text)
    return mode


def _visible(name: str, names: set[str], implicit_dirs: bool) -> bool:
    """Without --implicit-dirs, a folder exists only where an object stands for it."""
    if {"", ".", ".."} & set(name.removesuffix("/").split("/")):
        return False
    return implicit_dirs or names.issuperset(_parents(name))


def _parents(name: str) -> list[str]:
    return [name[: end + 1] for end, character in enumerate(name) if character == "/"]


def _unmount(root: Path, command: str, arguments: list[str]) -> None:
    parser, fuse = _Parser(), command != "umount"
    for flag in ("-u", "-z", "-q") if fuse else ("-l", "-f", "-q"):
        parser.add_argument(flag, action="store_true", required=flag == "-u")
    parser.add_argument("folder")
    folder = _inside(root, parser.parse_args(arguments).folder)
    record = _record(root, folder)
    if not record.exists():
        raise MountError(f"{folder}: not mounted")
    for name in reversed(json.loads(record.read_text())):
        with contextlib.suppress(OSError):
            path = _inside(root, folder / name)
            (path.rmdir if name.endswith("/") else path.unlink)()
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
    record.unlink()


def _probe(root: Path, arguments: list[str]) -> None:
    parser = _Parser()
    parser.add_argument("-q", "--quiet", action="store_true")
    parser.add_argument("folder")
    options = parser.parse_args(arguments)
    mounted = _record(root, Path(options.folder).resolve()).exists()
    if not options.quiet:
        sys.stdout.write(f"{options.folder} is {'' if mounted else 'not '}a mountpoint\n")
    sys.exit(0 if mounted else 32)


def _inside(root: Path, path: str | Path) -> Path:
    real = Path(path).resolve()
    if root.resolve() not in real.parents:
        raise MountError(f"{path} is outside this simulated host")
    return real


def _record(root: Path, folder: Path) -> Path:
    return root / "run/mounts" / hashlib.sha256(os.fsencode(folder)).hexdigest()


def _get(host: str, target: str, headers: dict[str, str]) -> bytes:
    # http.client, unlike urllib, pays no attention to proxy variables.
    with contextlib.closing(http.client.HTTPConnection(host, timeout=60)) as link:
        link.request("GET", target, headers=headers)
        response = link.getresponse()
        body = response.read()
    if response.status != 200:
        raise MountError(f"Error {response.status}: {body.decode(errors='replace')}")
    return body


if __name__ == "__main__":
    main()
