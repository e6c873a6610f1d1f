"""Which files stay at home, by .gitignore and .tpuctlignore."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from tpuctl.config.settings import decode_text
from tpuctl.errors import BadInput

RUNS_FOLDER = "tpuctl-runs"

_OURS = ".tpuctlignore"
_NEVER = {".git", ".DS_Store", "__pycache__", ".ipynb_checkpoints", RUNS_FOLDER}
# These hold keys.
_NEVER |= {".env", "kaggle.json"}
_LIKELY_SECRETS = re.compile(r"\.envrc|\.env[._-](?!(example|sample|template)$).*|.+\.env")


@dataclass(frozen=True)
class Rules:
    specs: tuple[tuple[Path, GitIgnoreSpec], ...] = ()
    """Each with the file that it is from, outermost first."""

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
        files = (folder / name for name in (".git/info/exclude", ".gitignore", _OURS))
        return Rules((*self.specs, *((file, _read(file)) for file in files if file.is_file())))

    def ignore(self, path: Path, *, is_folder: bool) -> bool:
        secret = not is_folder and bool(_LIKELY_SECRETS.fullmatch(path.name))
        # As in git, the nearest file that has an opinion decides.
        for file, spec in reversed(self.specs):
            base = file.parents[2] if file.name == "exclude" else file.parent
            name = path.relative_to(base).as_posix() + ("/" if is_folder else "")
            verdict = spec.check_file(name).include
            # A `!*` in .gitignore is no decision to ship secrets.
            if verdict is not None and (file.name == _OURS or not secret):
                return bool(verdict)
        return secret

    def leave_out(self, path: Path) -> bool:
        return (
            path.name in _NEVER
            or self.ignore(path, is_folder=path.is_dir() and not path.is_symlink())
            or (path / "pyvenv.cfg").exists()
            or (path / "conda-meta").exists()
        )


def is_shipped(path: Path, folder: Path) -> bool:
    rules = Rules.above(folder)
    for name in path.relative_to(folder).parts:
        rules, folder = rules.entering(folder), folder / name
        if rules.leave_out(folder):
            return False
    return True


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
