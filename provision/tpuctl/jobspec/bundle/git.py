"""Asks git which files it tracks or ignores, since only git knows all its rules."""

import contextlib
import os
import subprocess
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# A hook that starts tpuctl has these set, perhaps for another repository.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# Reading the index would otherwise start whatever program the repository's config names.
_GIT = ("git", "-c", "core.fsmonitor=false")
# With the index, git would search all of it for each path.
_CHECK_IGNORE = ("check-ignore", "--stdin", "-z", "--verbose", "--non-matching", "--no-index")


@dataclass(frozen=True)
class Repository:
    top: Path
    _tracked: frozenset[str]
    _stdin: IO[bytes]
    _stdout: IO[bytes]

    def tracks(self, path: Path) -> bool:
        """A folder is tracked if any file below it is."""
        return _normalized(path.relative_to(self.top).as_posix()) in self._tracked

    def ignores(self, path: Path) -> bool:
        if self.tracks(path):
            return False
        # The dot keeps a name that starts with a colon from being read as an option.
        self._stdin.write(b"./" + os.fsencode(path.relative_to(self.top)) + b"\0")
        answer = b""
        while answer.count(b"\0") < 4:
            if not (more := self._stdout.read(4096)):
                raise OSError(f"git could not tell whether it ignores {path}")
            answer += more
        _file, _line, pattern, *_ = answer.split(b"\0")
        return bool(pattern) and not pattern.startswith(b"!")


@contextlib.contextmanager
def repository(top: Path) -> Iterator[Repository | None]:
    """None if git is not installed, or will not read the repository."""
    environment = {
        name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES
    }
    environment |= {"GIT_FLUSH": "1", "GIT_CEILING_DIRECTORIES": str(top.resolve().parent)}
    try:
        listed = subprocess.run(
            [*_GIT, "ls-files", "-z"], cwd=top, env=environment, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        yield None
        return
    tracked = set[str]()
    for name in _normalized(os.fsdecode(listed.stdout)).split("\0"):
        while name and name not in tracked:
            tracked.add(name)
            name = name.rpartition("/")[0]
    with subprocess.Popen(
        [*_GIT, *_CHECK_IGNORE],
        cwd=top,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
    ) as git:
        assert git.stdin and git.stdout
        yield Repository(top, frozenset(tracked), git.stdin, git.stdout)


def _normalized(name: str) -> str:
    """On macOS, git reports composed accents, while names on disk may be decomposed."""
    return unicodedata.normalize("NFC", name)
