"""Spots a job that seems to give Orbax a local folder. On several hosts it needs a shared one."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.job import Job
from tpuctl.jobspec.source import Line

_READ = (".py", ".ipynb", ".sh", ".yaml", ".yml", ".toml", ".json", ".gin")
_MAX_FILES = 200
_MAX_BYTES = 2_000_000
_COMMENT = re.compile(r"(^|\s)#.*")
_IMPORT = re.compile(r"\b(import|from)\s+orbax\b")
# Each captures the name, if it is one, that holds the folder.
_SAVE = re.compile(
    r"(?:\bCheckpointManager|\b(?:\w*(?i:checkpointer|ckptr)(?:\(\))?)\.save)"
    r"\(\s*(?:directory\s*=\s*)?(\w*)"
)
_SHARED = re.compile(r"TPUCTL_CHECKPOINT_URL|\bprimary_host\s*=\s*None")
_INPUT = re.compile(r"(?i)data|tfds|vocab|tokenizer")


def warnings(job: Job, bundle: Bundle, hosts: int) -> list[str]:
    if hosts < 2:
        return []
    lines = [
        *(Line("the job's `run`", code) for code in job.command.splitlines()),
        *(Line(f"the variable {name}", f"{name}={value}") for name, value in job.envs.items()),
        Line("the job's arguments", " ".join(job.arguments)),
    ]
    lines += _reached(lines, bundle)
    saves = [(line, found[1]) for line in lines if (found := _SAVE.search(line.code))]
    if not saves or not any(_IMPORT.search(line.code) for line in lines):
        return []
    if any(_SHARED.search(line.code) or _names_a_bucket(line.code) for line in lines):
        return []
    call, name = saves[0]
    suspects = (
        *(line for line in lines if "TPUCTL_CHECKPOINT_DIR" in line.code),
        *(line for line in lines if name and re.match(rf"\s*{name}\s*(:[^=]*)?=[^=]", line.code)),
        call,
    )
    return [
        f"{suspects[0].place}: Orbax seems to save to a local folder, and on {hosts} hosts it "
        "needs one that they share. Give it the value of TPUCTL_CHECKPOINT_URL instead, in: "
        f"{suspects[0].code.strip()[:120]}"
    ]


def _names_a_bucket(code: str) -> bool:
    """For something other than its input. What comes just before the address tells which."""
    before = (found[1] for found in re.finditer(r"(\S*\W*)gs://", code))
    return any(not _INPUT.search(label) for label in before)


def _reached(start: list[Line], bundle: Bundle) -> list[Line]:
    """The lines of the files that `start` names, and of those that these name in turn.

    Going by bare names covers imports, `python -m`, shell scripts and config files alike.
    """
    waiting: dict[str, list[str]] = {}
    for name, member in bundle.members.items():
        path = PurePosixPath(name)
        if path.suffix in _READ and member.link is None:
            word = path.parent.name if path.stem in ("__init__", "__main__") else path.stem
            waiting.setdefault(word, []).append(name)
    lines, files = list(start), 0
    for line in lines:
        for word in re.findall(r"[\w-]+", line.code):
            for name in waiting.pop(word, ()):
                if (files := files + 1) <= _MAX_FILES:
                    lines += _lines(name, bundle)
    return lines[len(start) :]


def _lines(name: str, bundle: Bundle) -> Iterator[Line]:
    source = bundle.members[name].source
    try:
        if not isinstance(source, bytes):
            with source.open("rb") as content:
                source = content.read(_MAX_BYTES)
        texts = {name: source.decode(errors="replace")}
        if name.endswith(".ipynb"):
            cells = enumerate(json.loads(source)["cells"], 1)
            code = ((number, cell) for number, cell in cells if cell["cell_type"] == "code")
            texts = {f"{name}, cell {number}": "".join(cell["source"]) for number, cell in code}
    except (OSError, ValueError, LookupError, TypeError):
        # Whether it can be packed and run is for others to say.
        return
    for place, text in texts.items():
        for number, line in enumerate(text.splitlines(), 1):
            # Longer ones are data, and would make the patterns slow.
            yield Line(f"{place}, line {number}", _COMMENT.sub("", line[:500]))
