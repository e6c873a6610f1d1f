"""Which files stay at home, by .gitignore and .tpuctlignore."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec, RegexPattern

from tpuctl.config import input_limits
from tpuctl.config.settings import decode_text
from tpuctl.errors import BadInput
from tpuctl.protocol.credentials import is_credential_file

RUNS_FOLDER = "tpuctl-runs"

_OURS = ".tpuctlignore"
_NEVER = {".git", ".DS_Store", "__pycache__", ".ipynb_checkpoints", RUNS_FOLDER}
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
        return any(pattern.include for _, pattern in self._opinions(path, is_folder=is_folder)[:1])

    def leave_out(self, path: Path) -> bool:
        return (
            path.name in _NEVER
            or (path.name == ".env" and path.is_dir())
            or self.ignore(path, is_folder=path.is_dir() and not path.is_symlink())
            or (path / "pyvenv.cfg").exists()
            or (path / "conda-meta").exists()
        )

    def withhold(self, path: Path) -> bool:
        """Whether it is a credential file. Only its own name in .tpuctlignore ships one."""
        if path.is_dir() or not (_LIKELY_SECRETS.fullmatch(path.name) or is_credential_file(path)):
            return False
        # Neither `!*.json` nor anything in .gitignore is a decision to ship a key.
        return not any(
            file.name == _OURS and re.split("[!/]", str(rule.pattern))[-1] == path.name
            for file, rule in self._opinions(path, is_folder=False)
            if not rule.include
        )

    def _opinions(self, path: Path, *, is_folder: bool) -> list[tuple[Path, RegexPattern]]:
        """Each file's rule for the path, nearest first: as in git, that one decides."""
        found: list[tuple[Path, RegexPattern]] = []
        for file, spec in reversed(self.specs):
            base = file.parents[2] if file.name == "exclude" else file.parent
            name = path.relative_to(base).as_posix() + ("/" if is_folder else "")
            if (index := spec.check_file(name).index) is not None:
                found.append((file, spec.patterns[index]))
        return found


def as_expressions(folder: Path | None) -> tuple[str, ...]:
    """The rules of a folder's .tpuctlignore, for the hosts, which have no library to read it."""
    if folder is None or not (file := folder / _OURS).is_file():
        return ()
    return tuple(
        # pathspec searches, where the hosts match from the start.
        ("+" if rule.include else "-") + re.sub(r"^(?!\^)", "(?s:.*)", rule.regex.pattern)
        for rule in _read(file).patterns
        if rule.regex and rule.include is not None
    )


def is_shipped(path: Path, folder: Path) -> bool:
    rules = Rules.above(folder)
    for name in path.relative_to(folder).parts:
        rules, folder = rules.entering(folder), folder / name
        if rules.leave_out(folder):
            return False
    return True


def _read(file: Path) -> GitIgnoreSpec:
    data = input_limits.IGNORE_FILE.read(file)
    try:
        text = decode_text(data)
    except UnicodeError:
        text = data.decode("cp1252", errors="replace")
    patterns: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith("#") or not line.strip():
            continue
        # Matching takes time by the power of their number.
        line = re.sub(r"\*{3,}", "**", line)
        _require_small(file, number, line, len(patterns))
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


def _require_small(file: Path, number: int, line: str, before: int) -> None:
    for found, limit, what in (
        (before + 1, input_limits.IGNORE_PATTERNS, "patterns in a file"),
        (len(line), input_limits.PATTERN_CHARACTERS, "characters in a pattern"),
        (len(re.findall(r"\*+", line)), input_limits.PATTERN_WILDCARDS, "wildcards in a pattern"),
    ):
        if found > limit:
            cause, remedy = f"The limit is {limit:,} {what}.", "Use fewer and simpler patterns."
            raise BadInput(f"Cannot use {file}, line {number}.", cause=cause, remedy=remedy)


def _as_meant(line: str) -> str:
    """git takes indents, end comments, ./ and backslashes literally, and so matches nothing."""
    line = re.sub(r"(?<!\\)\s+#.*", "", line).strip()
    line = re.sub(r"\\(?=[\w.]|$)", "/", line)
    return re.sub(r"^(!?)\./", r"\1/", line)
