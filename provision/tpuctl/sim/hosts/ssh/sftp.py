"""The SFTP server. It reads any path, as a shell would, but writes only inside the host."""

import os
from pathlib import Path
from typing import Any

import asyncssh
from asyncssh import SFTPAttrs


class SftpServer(asyncssh.SFTPServer):
    def __init__(self, chan: asyncssh.SSHServerChannel[bytes], *, root: Path, home: Path) -> None:
        super().__init__(chan)
        self._root = root
        self._home = home

    def map_path(self, path: bytes) -> bytes:
        return os.fsencode(self._home) + b"/" + path if not path.startswith(b"/") else path

    def exit(self) -> None:
        # Without a status, scp reports failure after a good copy.
        self.channel.exit(0)

    def open(self, path: bytes, pflags: int, attrs: SFTPAttrs) -> Any:
        return super().open(
            path if pflags == asyncssh.FXF_READ else self._writable(path), pflags, attrs
        )

    def setstat(self, path: bytes, attrs: SFTPAttrs) -> Any:
        return super().setstat(self._writable(path), attrs)

    def lsetstat(self, path: bytes, attrs: SFTPAttrs) -> Any:
        return super().lsetstat(self._writable_link(path), attrs)

    def remove(self, path: bytes) -> Any:
        return super().remove(self._writable_link(path))

    def mkdir(self, path: bytes, attrs: SFTPAttrs) -> Any:
        # For a folder that exists, anywhere, the answer is that it does.
        return super().mkdir(path if self._local(path).exists() else self._writable(path), attrs)

    def rmdir(self, path: bytes) -> Any:
        return super().rmdir(self._writable_link(path))

    def rename(self, oldpath: bytes, newpath: bytes) -> Any:
        return super().rename(self._writable_link(oldpath), self._writable_link(newpath))

    def posix_rename(self, oldpath: bytes, newpath: bytes) -> Any:
        return super().posix_rename(self._writable_link(oldpath), self._writable_link(newpath))

    def link(self, oldpath: bytes, newpath: bytes) -> Any:
        return super().link(self._writable(oldpath), self._writable_link(newpath))

    def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        self._local(self._writable_link(newpath)).symlink_to(os.fsdecode(oldpath))

    def _local(self, path: bytes) -> Path:
        return Path(os.fsdecode(self.map_path(path)))

    def _writable(self, path: bytes) -> bytes:
        self._check(self._local(path).resolve())
        return path

    def _writable_link(self, path: bytes) -> bytes:
        """For calls that act on a link itself."""
        self._check(self._local(path).parent.resolve())
        return path

    def _check(self, real: Path) -> None:
        if not real.is_relative_to(self._root):
            raise asyncssh.SFTPPermissionDenied(f"{real} is outside this simulated host")
