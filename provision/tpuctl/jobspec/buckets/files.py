"""Which shipped files a run would use. Only their text is looked at; nothing is run.

A file is used if the command names it, or a used file does. Going by bare names covers imports,
`python -m`, shell scripts and config files alike.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath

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

_TEST = re.compile(
    r"(?:^|/)(?:(?:tests?|testdata|testing|fixtures)/|conftest\.py|tests?[_.])|_tests?\.\w+$"
)
_PROSE = re.compile(
    r"(?i)(?:^|/)(?:readme|licen[sc]e|notice|authors|changelog|changes|notes|todo)(?:\.txt)?$"
)
_ASIDE = re.compile(r"(?:^|/)(?:docs?|examples?|samples?|\.[^/]+)/")
_JOB_FILE = re.compile(r"(?m)^run\s*:[ \t]*[^\s#]")
# A quote that is never closed still matches, or each one would be searched to the end.
_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_BLOCK = r""""{3}(?:[^"]++|"(?!""))*+"{0,3}|'{3}(?:[^']++|'(?!''))*+'{0,3}"""
_PYTHON_PROSE = re.compile(
    rf"(?P<prose>^[ \t]*+[rR]?(?>{_BLOCK})(?=[ \t]*$)|\#.*)|{_BLOCK}|{_QUOTED}", re.MULTILINE
)
_OTHER_PROSE = re.compile(rf"(?P<prose>(?<!\S)(?:\#|//\s).*|^;.*)|{_QUOTED}", re.MULTILINE)
# Imports, short strings and a notebook's commands. A bare word is a variable: `model.eval()` does
# not run eval.py.
_PYTHON_NAMES = re.compile(
    rf"\#.*|{_BLOCK}|({_QUOTED}|\n[ \t]*+(?:from \S+ import\s*\([^)]*|(?:import |from |[!%]).*))"
)
_WORD = re.compile(r"[\w-]+")


def without_comments(text: str, *, python: bool = False) -> str:
    """Docstrings go too. Lines keep their numbers."""
    return (_PYTHON_PROSE if python else _OTHER_PROSE).sub(
        lambda found: "\n" * found[0].count("\n") if found["prose"] else found[0], text
    )


class ShippedFile:
    def __init__(self, name: str, content: bytes) -> None:
        self.name, self.path = name, PurePosixPath(name)
        self.suffix = _suffix(self.path)
        # Addresses are ASCII, so with the NULs of UTF-16 gone every usual encoding reads alike.
        self.content = content.replace(b"\0", b"")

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
        if self.suffix == ".ipynb":
            texts = dict(_cells(self.name, self.content))
        else:
            texts = {self.name: re.sub(r"\r\n?", "\n", self.content.decode(errors="replace"))}
        python = self.is_python
        return {place: without_comments(text, python=python) for place, text in texts.items()}

    @cached_property
    def code(self) -> str:
        return "\n".join(self.parts.values())

    def references(self) -> str:
        """The part of it that may name other files."""
        if self.suffix == ".py":
            return " ".join(_PYTHON_NAMES.findall("\n" + self.content.decode(errors="replace")))
        if self.suffix == ".ipynb":
            return " ".join(_PYTHON_NAMES.findall("\n" + self.code))
        return "" if self.suffix in _LISTS else self.code

    @property
    def known_as(self) -> str:
        if self.path.stem in ("__init__", "__main__"):
            return self.path.parent.name
        if self.path.name.lower() == "makefile":
            return "make"
        return self.path.name.lstrip(".").partition(".")[0]


def read(bundle: Bundle, skipped: Iterable[str] = ()) -> list[ShippedFile]:
    """The scripts, config files and lists."""
    found = []
    for name in sorted(bundle.members.keys() - set(skipped)):
        suffix = _suffix(PurePosixPath(name))
        if suffix in (*_SCRIPTS, *_CONFIGS, *_LISTS) and not _PROSE.search(name):
            most = _LIST_BYTES if suffix in _LISTS else _MAX_BYTES
            content = bundle.head(name, _MAX_NOTEBOOK_BYTES if suffix == ".ipynb" else most)
            if len(content) == most:
                # Half of a name is another bucket's.
                content = content.rstrip(b"abcdefghijklmnopqrstuvwxyz0123456789-_./")
            if suffix or content.startswith(b"#!") or name.lower().endswith("makefile"):
                found.append(ShippedFile(name, content))
    return found


def used(files: list[ShippedFile], command: str) -> list[ShippedFile]:
    """Those that `command` leads to, nearest first."""
    words = set(_WORD.findall(command))
    tests = {file.name for file in files if file.is_test and not _runs_test(file, command, words)}
    waiting: dict[str, list[ShippedFile]] = {}
    for file in files:
        if file.name not in tests:
            waiting.setdefault(file.known_as, []).append(file)
    reached: list[ShippedFile] = []
    pending = [command]
    for text in pending:
        for name in sorted(waiting.keys() & set(_WORD.findall(text))):
            for file in _meant(waiting[name], text):
                waiting[name].remove(file)
                reached.append(file)
                pending.append(file.references())
    # A library may load a config file that nothing names. But where one of several was chosen, as
    # with configs/us.yaml and configs/eu.yaml, the others are not used.
    chosen = {(file.path.parent, file.suffix) for file in reached}
    return reached + [
        file
        for rest in waiting.values()
        for file in rest
        if file.is_config
        and (file.path.parent, file.suffix) not in chosen
        and not (_ASIDE.search(file.name) or _JOB_FILE.search(file.code))
    ]


def _meant(namesakes: list[ShippedFile], text: str) -> list[ShippedFile]:
    """Of train.py, train.sh and old/train.py, those that the text may mean."""
    if exact := [f for f in namesakes if re.search(rf"(?<![\w-]/){re.escape(f.name)}\b", text)]:
        return exact
    return [
        file
        for file in namesakes
        if (file.suffix not in (".sh", ".bash", ".ipynb", *_LISTS) or file.path.name in text)
        and (not _ASIDE.search(file.name) or file.path.parent.name in text)
    ]


def _runs_test(file: ShippedFile, command: str, words: set[str]) -> bool:
    return file.path.name in command or "pytest" in words


def _suffix(path: PurePosixPath) -> str:
    return ".env" if path.name.startswith(".env") else path.suffix.lower()


def _cells(name: str, content: bytes) -> Iterator[tuple[str, str]]:
    try:
        for number, cell in enumerate(json.loads(content)["cells"], 1):
            if cell["cell_type"] == "code":
                yield f"{name}, cell {number}", "".join(cell["source"])
    except (ValueError, LookupError, TypeError, RecursionError):
        # Whether it can be run is for others to say.
        return
