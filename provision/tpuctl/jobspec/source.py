"""Scans a script or notebook, and the local modules that it imports, without running them."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from tpuctl.errors import BadInput
from tpuctl.jobspec import notebook
from tpuctl.jobspec.used_files import without_comments
from tpuctl.protocol.runs.records import Framework

# How much code is looked at for imports and hints. All of it is uploaded and run.
_MAX_MODULES = 200
_MAX_BYTES = 2_000_000
_MAX_LINES = 100_000
_LONG_LINE = re.compile(r"(?m)^(.{300}).+(.{100})$")
_IMPORT = re.compile(r"(?:^|;)\s*(?:from\s+([\w.]+)\s+import\b([^;]*)|import\s+([^;]+))")
_PROSE_CELLS = ("%%markdown", "%%html", "%%latex")


@dataclass(frozen=True)
class Line:
    place: str
    """Such as "a.ipynb, cell 3, line 2"."""
    code: str
    """Without comments and docstrings."""


@dataclass(frozen=True)
class Source:
    lines: tuple[Line, ...] = ()
    """Its own, and those of the modules beside it that it imports."""
    imports: frozenset[str] = frozenset()
    """The packages that it requires: not its own modules, nor imports inside `try`."""
    own_packages: frozenset[str] = frozenset()
    """Those under src/ that it imports, or is part of."""

    @classmethod
    def of(cls, file: Path, root: Path) -> "Source":
        files, imports = [file], set[str]()
        lines: list[Line] = []
        for each in files:
            found = _lines(each, each.relative_to(root).as_posix(), is_main=each == file)
            own = list(itertools.islice(found, _MAX_LINES - len(lines)))
            lines += own
            for module in dict.fromkeys(_imported(own)):
                folder = each.parent if module.startswith(".") else file.parent
                places = (folder, root, root / "src")
                local = next(filter(None, (_modules(place, module) for place in places)), [])
                files += [f for f in local if f not in files and len(files) < _MAX_MODULES]
                imports.update([] if local else [module.partition(".")[0]])
        inside = (each.relative_to(root).parts for each in files)
        own_packages = (path[path.index("src") + 1] for path in inside if "src" in path[:-2])
        return cls(tuple(lines), frozenset(imports - {""}), frozenset(own_packages))

    def has(self, pattern: str) -> bool:
        return any(re.search(pattern, line.code) for line in self.lines)

    @property
    def framework(self) -> Framework:
        if self.has(r"\b(import|from)\s.*\btorch_(xla|tpu)\b"):
            return "torch"
        return "tensorflow" if self.has(r"\b(TPUStrategy|TPUClusterResolver)\b") else "jax"


def _lines(file: Path, name: str, *, is_main: bool) -> Iterator[Line]:
    if file.suffix.lower() != ".ipynb":
        with file.open("rb") as content:
            code = content.read(_MAX_BYTES)
        try:
            yield from _code(decode_source(code), name, python=file.suffix.lower() == ".py")
        except (SyntaxError, UnicodeError) as error:
            # Other files need not be text, and a long one may have been cut inside a character.
            if is_main and file.suffix.lower() == ".py" and len(code) < _MAX_BYTES:
                remedy = "Save it as UTF-8."
                raise BadInput(
                    f"Python cannot read {name}.", cause=f"{error}.", remedy=remedy
                ) from None
        return
    remaining = _MAX_BYTES
    for number, cell in enumerate(notebook.read(file)["cells"], 1):
        text = "".join(cell["source"])[:remaining]
        if text and cell["cell_type"] == "code" and not text.lstrip().startswith(_PROSE_CELLS):
            remaining -= len(text)
            yield from _code(text, f"{name}, cell {number}", python=True)


def _code(text: str, place: str, *, python: bool) -> Iterator[Line]:
    # The end of a long line may close a quote.
    text = _LONG_LINE.sub(r"\1\2", re.sub(r"\r\n?", "\n", text))
    for number, code in enumerate(without_comments(text, python=python).split("\n"), 1):
        if code.strip():
            yield Line(f"{place}, line {number}", code.rstrip())


def _imported(lines: Sequence[Line]) -> Iterator[str]:
    try_depth: int | None = None
    for line in lines:
        depth = len(line.code) - len(line.code.lstrip())
        if try_depth is not None and depth > try_depth:
            continue
        try_depth = depth if line.code.strip() == "try:" else None
        for base, names, plain in _IMPORT.findall(line.code):
            yield from [base] if base else []
            for name in re.findall(r"(?:^|[,(])\s*([\w.]+)", names or plain):
                yield f"{base}.{name}" if base else name


def _modules(folder: Path, module: str) -> list[Path]:
    """The files that importing it from this folder would run."""
    found: list[Path] = []
    for part in filter(None, module.split(".")):
        folder /= part
        found += filter(os.path.isfile, (folder / "__init__.py", folder.with_suffix(".py")))
    return found
