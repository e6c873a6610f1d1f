"""Reads job.yaml."""

import difflib
import itertools
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from tpuctl.errors import BadInput
from tpuctl.settings import NO_BREAK, RETYPE, decode_text


def _passable(text: str) -> str:
    # An escape such as "\0" gets these past YAML, and no process can be started with them.
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("it holds a NUL or half a character; use single quotes to keep a \\")
    return text


_Text = Annotated[str, pydantic.AfterValidator(_passable)]
_VariableName = Annotated[str, pydantic.StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

_PROBLEMS = {
    "string_type": "it takes text, not a list or a mapping",
    "tuple_type": "it takes a list of folders",
    "dict_type": "it takes lines of NAME: value",
    "string_pattern_mismatch": "a variable's name has only letters, digits and underscores",
}


class JobFile(pydantic.BaseModel, extra="forbid", frozen=True):
    run: _Text
    name: _Text = ""
    description: _Text = ""
    workdir: _Text = "."
    include: tuple[_Text, ...] = ()
    setup: _Text = ""
    envs: dict[_VariableName, _Text] = {}
    data: _Text = ""
    framework: Literal["jax"] = "jax"
    keep_checkpoints: bool = True


def read_job_file(path: Path) -> JobFile:
    try:
        text = decode_text(path.read_bytes())
        # The base loader leaves every value as text, so 1.10, no and 007 reach the job as typed.
        fields = YAML(typ="base").load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        remedy = "Indent with spaces, not tabs, and quote a value that holds ': ' or ' #'."
        remedy = RETYPE if NO_BREAK in text else remedy
        raise _wrong(path, line, f"It is not valid YAML: {error.problem}.", remedy) from error
    except (OSError, ValueError, YAMLError, RecursionError) as error:
        raise _wrong(path, None, f"{error}.", "Save it as UTF-8 text.") from error
    if not isinstance(fields, dict):
        raise _wrong(path, None, "It has no keys.", "The least it needs is: run: python train.py")
    _check_commands(path, text)
    given = {key: value for key, value in fields.items() if not _blank(value)}
    if isinstance(given.get("include"), str):
        given["include"] = [given["include"]]
    try:
        return JobFile.model_validate(given)
    except pydantic.ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling says more.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise _explain(path, text, dict(first)) from error


def _blank(value: object) -> bool:
    return isinstance(value, str) and value.strip() in ("", "~", "null", "Null", "NULL")


def _check_commands(path: Path, text: str) -> None:
    """Catch valid YAML that is not the command it looks like, such as a script with no `|`."""
    for key, value in YAML(typ="base").compose(text).value:
        if key.value not in ("run", "setup") or not isinstance(value, ScalarNode):
            continue
        if NO_BREAK in re.sub(r"""'[^']*'|"[^"]*"|#.*""", "", value.value):
            cause = f"The shell would take words of `{key.value}` for one."
            raise _wrong(path, key.start_mark.line + 1, cause, RETYPE)
        lines = text[value.start_mark.index : value.end_mark.index].strip().split("\n")
        pairs = list(itertools.pairwise(line.strip() for line in lines))
        continued = any(line.endswith(" \\") for line, _ in pairs) and value.style in (
            None,
            "",
            ">",
        )
        # Lines that start with a dash, or that an operator joins, are one command on purpose.
        listed = (
            not value.style
            and value.start_mark.line > key.start_mark.line
            and any(a[-1:] not in "&|;" and b[:1] not in "-&|;" for a, b in pairs)
        )
        if listed or (continued and "\\ " in value.value):
            cause = f"YAML would join the lines of `{key.value}` into one."
            remedy = f"Write `{key.value}: |`, with the lines indented below it."
            raise _wrong(path, key.start_mark.line + 1, cause, remedy)


def _explain(path: Path, text: str, problem: dict[str, Any]) -> BadInput:
    key = str(problem["loc"][0])
    if problem["type"] == "missing":
        return _wrong(path, None, f"It has no `{key}`.", "Add the command: run: python train.py")
    root = YAML(typ="base").compose(text)
    keys = root.value if isinstance(root, MappingNode) else ()
    line = next((node.start_mark.line + 1 for node, _ in keys if node.value == key), None)
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(key, JobFile.model_fields, n=1)
        known = f"The keys are {', '.join(JobFile.model_fields)}."
        return _wrong(
            path,
            line,
            f"There is no key `{key}`.",
            f"Did you mean `{close[0]}`?" if close else known,
        )
    where = ".".join(str(step) for step in problem["loc"] if step != "[key]")
    what = _PROBLEMS.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return _wrong(path, line, f"`{where}`: {what}.", "docs/jobs.md describes each key.")


def _wrong(path: Path, line: int | None, cause: str, remedy: str) -> BadInput:
    return BadInput(
        f"Cannot use {path}{f', line {line}' if line else ''}.", cause=cause, remedy=remedy
    )
