"""Works out which of a job's uploaded scripts and config files a run would use, by their text.

A file is used if the command names it, or a used file does. Going by bare names covers imports,
`python -m`, shell scripts and config files alike.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath

from tpuctl.config.text import decode_text
from tpuctl.jobspec.bundle.pack import Bundle

_PYTHON = (".py", ".ipynb")
_SCRIPTS = (*_PYTHON, ".sh", ".bash", ".mk", "")
_CONFIGS = (
    *(".yaml", ".yml", ".toml", ".json", ".json5", ".jsonnet", ".libsonnet", ".gin"),
    *(".cfg", ".conf", ".ini", ".env", ".properties", ".pbtxt", ".textproto", ".flags", ".args"),
)
_LISTS = (".txt", ".csv", ".tsv", ".jsonl", ".list", ".lst")
_MAX_BYTES = 1 << 20
_MAX_NOTEBOOK_BYTES = 32 << 20
# A list of shards names its buckets from the first line on.
_LIST_BYTES = 16 << 10
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789-_./"

_TEST = re.compile(
    r"(?:^|/)(?:(?:tests?|testdata|testing|fixtures)/|conftest\.py|tests?[_.])|_tests?\.\w+$"
)
_DOCUMENT = re.compile(
    r"(?i)(?:^|/)(?:readme|licen[sc]e|notice|authors|changelog|changes|notes|todo)(?:\.txt)?$"
)
_DOCS_OR_EXAMPLES = re.compile(r"(?:^|/)(?:docs?|examples?|samples?|\.[^/]+)/")
_JOB_FILE = re.compile(r"(?m)^run\s*:[ \t]*[^\s#]")
# A quote that is never closed still matches, or each one would be searched to the end.
_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_BLOCK = r""""{3}(?:[^"]++|"(?!""))*+"{0,3}|'{3}(?:[^']++|'(?!''))*+'{0,3}"""
_PYTHON_COMMENT = re.compile(
    rf"(?P<comment>^[ \t]*+[rR]?(?>{_BLOCK})(?=[ \t]*(?:\#|$))|\#.*)|{_BLOCK}|{_QUOTED}",
    re.MULTILINE,
)
_OTHER_COMMENT = re.compile(rf"(?P<comment>(?<!\S)(?:\#|//\s).*|^;.*)|{_QUOTED}", re.MULTILINE)
# Imports, short strings and a notebook's commands. A bare word is a variable: `model.eval()` does
# not run eval.py.
_PYTHON_NAMES = re.compile(
    rf"\#.*|{_BLOCK}|({_QUOTED}|\n[ \t]*+(?:from \S+ import\s*\([^)]*|(?:import |from |[!%]).*))"
)
_WORD = re.compile(r"[\w-]+")


def without_comments(text: str, *, python: bool = False) -> str:
    """Also removes docstrings, and keeps line numbers. `tokenize` fails on a notebook's magics."""
    return (_PYTHON_COMMENT if python else _OTHER_COMMENT).sub(
        lambda found: "\n" * found[0].count("\n") if found["comment"] else found[0], text
    )


class ShippedFile:
    def __init__(self, bundle: Bundle, name: str) -> None:
        self._bundle, self.name, self.path = bundle, name, PurePosixPath(name)
        self.suffix = ".env" if self.path.name.startswith(".env") else self.path.suffix.lower()

    @cached_property
    def text(self) -> str:
        """The start of the file, as much as is scanned."""
        limit = _LIST_BYTES if self.suffix in _LISTS else _MAX_BYTES
        limit = _MAX_NOTEBOOK_BYTES if self.suffix == ".ipynb" else limit
        content = self._bundle.head(self.name, limit)
        text = decode_text(content, errors="replace")
        # A name that was cut in half would be taken for another bucket's.
        return text.rstrip(_NAME_CHARACTERS) if len(content) == limit else text

    @property
    def is_config(self) -> bool:
        return self.suffix in _CONFIGS

    @property
    def is_python(self) -> bool:
        return self.suffix in _PYTHON

    @property
    def is_test(self) -> bool:
        return bool(_TEST.search(self.name))

    @cached_property
    def parts(self) -> dict[str, str]:
        """Its code by place: the whole file, or each of a notebook's cells."""
        is_notebook, python = self.suffix == ".ipynb", self.is_python
        texts = dict(_cells(self.name, self.text)) if is_notebook else {self.name: self.text}
        return {place: without_comments(text, python=python) for place, text in texts.items()}

    @cached_property
    def code(self) -> str:
        return "\n".join(self.parts.values())

    def references(self) -> str:
        """The part of it that may name other files."""
        if self.suffix == ".py":
            return " ".join(_PYTHON_NAMES.findall("\n" + self.text))
        if self.suffix == ".ipynb":
            return " ".join(_PYTHON_NAMES.findall("\n" + self.code))
        return "" if self.suffix in _LISTS else self.code

    @property
    def short_name(self) -> str:
        if self.path.stem in ("__init__", "__main__"):
            return self.path.parent.name
        if self.path.name.lower() == "makefile":
            return "make"
        return self.path.name.lstrip(".").partition(".")[0]


def read(bundle: Bundle, skipped: Iterable[str] = ()) -> list[ShippedFile]:
    """The scripts, config files and lists."""
    names = sorted(bundle.members.keys() - set(skipped))
    files = (ShippedFile(bundle, name) for name in names if not _DOCUMENT.search(name))
    return [
        file
        for file in files
        if file.suffix in (*_SCRIPTS, *_CONFIGS, *_LISTS)
        and (file.suffix or file.name.lower().endswith("makefile") or file.text.startswith("#!"))
    ]


def reachable(files: list[ShippedFile], command: str) -> Iterator[ShippedFile]:
    """The files that `command` names, and those that they name in turn, nearest first."""
    waiting: dict[str, list[ShippedFile]] = {}
    for file in _without_unused_tests(files, command):
        waiting.setdefault(file.short_name, []).append(file)
    pending = [command]
    for text in pending:
        for name in sorted(waiting.keys() & set(_WORD.findall(text))):
            for file in _referred_to(waiting[name], text):
                waiting[name].remove(file)
                yield file
                pending.append(file.references())


def used(files: list[ShippedFile], command: str) -> list[ShippedFile]:
    """The reachable files, and the config files that may be loaded without being named."""
    reached = list(reachable(files, command))
    # A library may load a config file that nothing names. But where one of several was chosen, as
    # with configs/us.yaml and configs/eu.yaml, the others are not used.
    chosen = {(file.path.parent, file.suffix) for file in reached}
    return reached + [
        file
        for file in _without_unused_tests(files, command)
        if file.is_config
        and (file.path.parent, file.suffix) not in chosen
        and not (_DOCS_OR_EXAMPLES.search(file.name) or _JOB_FILE.search(file.code))
    ]


def _referred_to(same_name: list[ShippedFile], text: str) -> list[ShippedFile]:
    """Of train.py, train.sh and old/train.py, those that the text may mean."""
    if exact := [f for f in same_name if re.search(rf"(?<![\w-]/){re.escape(f.name)}\b", text)]:
        return exact
    return [
        file
        for file in same_name
        if (file.suffix not in (".sh", ".bash", ".ipynb", *_LISTS) or file.path.name in text)
        and (not _DOCS_OR_EXAMPLES.search(file.name) or file.path.parent.name in text)
    ]


def _without_unused_tests(files: list[ShippedFile], command: str) -> list[ShippedFile]:
    if "pytest" in _WORD.findall(command):
        return files
    return [file for file in files if not file.is_test or file.path.name in command]


def _cells(name: str, text: str) -> Iterator[tuple[str, str]]:
    try:
        for number, cell in enumerate(json.loads(text)["cells"], 1):
            if cell["cell_type"] == "code":
                yield f"{name}, cell {number}", "".join(cell["source"])
    except (ValueError, LookupError, TypeError, RecursionError):
        # A broken notebook is reported only if it is the one to run.
        return
