"""Which files stay at home, by .gitignore and .tpuctlignore."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from tpuctl.errors import BadInput
from tpuctl.settings import decode_text

_OURS = ".tpuctlignore"


@dataclass(frozen=True)
class Rules:
    specs: tuple[tuple[Path, GitIgnoreSpec], ...] = ()
    """Each with the folder that it is in, outermost first."""

    @classmethod
    def above(cls, folder: Path) -> "Rules":
        """What the repository around a folder ignores, since that is where its secrets are."""
        chain = (folder, *folder.parents)
        top = next((n for n, parent in enumerate(chain) if (parent / ".git").exists()), 0)
        rules = cls()
        for step in range(top, 0, -1):
            rules = rules.entering(chain[step])
            # A job in an ignored folder, such as a bundled one in .venv, is no part of it.
            if rules.ignore(chain[step - 1], is_folder=True):
                return cls()
        return rules

    def entering(self, folder: Path) -> "Rules":
        files = (folder / name for name in (".gitignore", _OURS))
        return Rules((*self.specs, *((folder, _read(file)) for file in files if file.is_file())))

    def ignore(self, path: Path, *, is_folder: bool) -> bool:
        # As in git, the nearest file that has an opinion decides.
        for base, spec in reversed(self.specs):
            name = path.relative_to(base).as_posix() + ("/" if is_folder else "")
            if (verdict := spec.check_file(name).include) is not None:
                return bool(verdict)
        return False


def _read(file: Path) -> GitIgnoreSpec:
    data = file.read_bytes()
    try:
        text = decode_text(data)
    except UnicodeError:
        text = data.decode("cp1252", errors="replace")
    patterns = []
    for number, line in enumerate(text.splitlines(), 1):
        pattern = _as_meant(line) if file.name == _OURS else line
        # git passes over a line that it cannot use, so a .gitignore may well have one.
        with contextlib.suppress(ValueError, re.error):
            GitIgnoreSpec.from_lines([pattern])
            patterns.append(pattern)
            continue
        if file.name == _OURS:
            raise BadInput(
                f"Cannot use {file}, line {number}.",
                cause=f"{line!r} is not a pattern.",
                remedy="Write patterns as in .gitignore, such as data/ or *.ckpt",
            )
    return GitIgnoreSpec.from_lines(patterns)


def _as_meant(line: str) -> str:
    """git takes indents, end comments, ./ and backslashes literally, and so matches nothing."""
    line = re.sub(r"(?<!\\)\s+#.*", "", line).strip()
    line = re.sub(r"\\(?=[\w.]|$)", "/", line)
    return re.sub(r"^(!?)\./", r"\1/", line)
