"""Reads a script or notebook as lines of code, to learn what it needs without running it."""

import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from tpuctl.config import input_limits
from tpuctl.config.text import decode_text
from tpuctl.errors import BadInput
from tpuctl.protocol.runs.records import Framework

# How much code is looked at for imports and hints. All of it is shipped and run.
_MAX_MODULES = 200
_MAX_BYTES = 2_000_000
_MAX_LINES = 100_000
_LONG_LINE = re.compile(r"(?m)^(.{300}).+(.{100})$")
_TOKEN = re.compile(
    r"""(?P<prose>^[ \t]*[rR]?(?P<fence>"{3}|'{3})[\s\S]*?(?P=fence)|(?<![$\{])\#.*)"""
    r"""|"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""",
    re.MULTILINE,
)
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
    """The packages that it cannot do without: not its own, nor those that it only tries."""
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


def read_notebook(file: Path) -> dict[str, Any]:
    def broken(cause: str, remedy: str = "Open it in Jupyter and save it again.") -> BadInput:
        return BadInput(f"Cannot run {file} as a notebook.", cause=cause, remedy=remedy)

    try:
        text = decode_text(input_limits.NOTEBOOK.read(file))
        # Parsed, each takes many times its size in the file.
        if sum(map(text.count, ",[{")) > input_limits.NOTEBOOK_VALUES:
            cause = f"It has more values than the limit of {input_limits.NOTEBOOK_VALUES:,}."
            raise broken(cause, input_limits.NOTEBOOK.remedy)
        notebook = json.loads(text)
    except UnicodeError as error:
        raise broken("It is not UTF-8 text.") from error
    except json.JSONDecodeError as error:
        if re.search(r"(?m)^<{7} ", text):
            raise broken("It has the marks of a merge conflict.", "Resolve it first.") from error
        if text.lstrip().startswith("<"):
            remedy = "Download the notebook itself: Raw on GitHub, File > Download in Colab."
            raise broken("It is a web page.", remedy) from error
        if text.startswith("version https://git-lfs"):
            raise broken("It is a Git LFS pointer.", "Run `git lfs pull`.") from error
        cause = f"It is not JSON at line {error.lineno}: {error.msg}."
        raise broken(cause if text.strip() else "It is empty.") from error
    except (RecursionError, ValueError) as error:
        raise broken("Its nesting, or one of its numbers, is past Python's limit.") from error
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        old = isinstance(notebook, dict) and "worksheets" in notebook
        raise broken("It is in format 3, and 4 is needed." if old else "It has no list of cells.")
    for number, cell in enumerate(notebook["cells"], 1):
        source = cell.get("source") if isinstance(cell, dict) else None
        parts = source if isinstance(source, list) else [source]
        if not all(isinstance(part, str) for part in parts):
            raise broken(f"Cell {number} has no text as its source.")
        if cell.get("cell_type") not in ("code", "markdown", "raw"):
            raise broken(f"Cell {number} is not of the type code, markdown or raw.")
    language = str(_within(notebook, "metadata", "kernelspec", "language") or "python")
    if not language.lower().startswith("python"):
        raise broken(f"It is in {language}.", "Only Python runs this way; write a job.yaml.")
    return notebook


def _within(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _lines(file: Path, name: str, *, is_main: bool) -> Iterator[Line]:
    if file.suffix.lower() != ".ipynb":
        with file.open("rb") as content:
            code = content.read(_MAX_BYTES)
        try:
            yield from _code(decode_source(code), name)
        except (SyntaxError, UnicodeError) as error:
            # Other files need not be text, and a long one may have been cut inside a character.
            if is_main and file.suffix.lower() == ".py" and len(code) < _MAX_BYTES:
                remedy = "Save it as UTF-8."
                raise BadInput(
                    f"Python cannot read {name}.", cause=f"{error}.", remedy=remedy
                ) from None
        return
    room = _MAX_BYTES
    for number, cell in enumerate(read_notebook(file)["cells"], 1):
        text = "".join(cell["source"])[:room]
        if text and cell["cell_type"] == "code" and not text.lstrip().startswith(_PROSE_CELLS):
            room -= len(text)
            yield from _code(text, f"{name}, cell {number}")


def _code(text: str, place: str) -> Iterator[Line]:
    # The end of a long line may close a quote.
    text = _LONG_LINE.sub(r"\1\2", re.sub(r"\r\n?", "\n", text))
    bare = _TOKEN.sub(
        lambda token: "\n" * token[0].count("\n") if token["prose"] else token[0], text
    )
    for number, code in enumerate(bare.split("\n"), 1):
        if code.strip():
            yield Line(f"{place}, line {number}", code.rstrip())


def _imported(lines: Sequence[Line]) -> Iterator[str]:
    trying: int | None = None
    for line in lines:
        depth = len(line.code) - len(line.code.lstrip())
        if trying is not None and depth > trying:
            continue
        trying = depth if line.code.strip() == "try:" else None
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
