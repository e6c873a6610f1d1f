"""Reads job.yaml."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from ruamel.yaml import YAML, MappingNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from tpuctl.errors import BadInput
from tpuctl.settings import decode_text

_VariableName = Annotated[str, pydantic.StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class JobFile(pydantic.BaseModel, extra="forbid", frozen=True):
    run: str
    name: str = ""
    description: str = ""
    workdir: str = "."
    include: tuple[str, ...] = ()
    setup: str = ""
    envs: dict[_VariableName, str] = {}
    data: str = ""
    framework: Literal["jax"] = "jax"
    keep_checkpoints: bool = True


def read_job_file(path: Path) -> JobFile:
    try:
        text = decode_text(path.read_bytes())
        # The base loader leaves every value as text, so 1.10, no and 007 reach the job as typed.
        fields = YAML(typ="base").load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        remedy = "Check the indentation, and quote a value that holds ': ' or ' #'."
        raise _wrong(path, line, f"It is not valid YAML: {error.problem}.", remedy) from error
    except (OSError, ValueError, YAMLError) as error:
        raise _wrong(path, None, f"{error}.", "Save it as UTF-8 text.") from error
    if not isinstance(fields, dict):
        raise _wrong(path, None, "It has no keys.", "The least it needs is: run: python train.py")
    given = {key: value for key, value in fields.items() if value not in ("", "~", "null")}
    if isinstance(given.get("include"), str):
        given["include"] = [given["include"]]
    try:
        return JobFile.model_validate(given)
    except pydantic.ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling says more.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise _explain(path, text, dict(first)) from error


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
    return _wrong(path, line, f"`{where}`: {problem['msg']}.", "docs/jobs.md describes each key.")


def _wrong(path: Path, line: int | None, cause: str, remedy: str) -> BadInput:
    return BadInput(
        f"Cannot use {path}{f', line {line}' if line else ''}.", cause=cause, remedy=remedy
    )
