"""Reads job.yaml, and says where and why it is wrong."""

import copy
from typing import Any

import pydantic

from tpuctl.config.text import nearest
from tpuctl.errors import BadInput
from tpuctl.jobspec.envs import NAME_RULE
from tpuctl.jobspec.jobfile.document import MAX_FAULTS, NULLS, Document, Place, dotted
from tpuctl.jobspec.jobfile.keys import FRAMEWORKS, AcceleratorArgs, FileMount, JobFile, Resources

_PROBLEMS = {
    "string_type": "it takes text, not a list or a mapping",
    "tuple_type": "it takes a list of paths",
    "list_type": "it takes a list",
    "dict_type": "it takes lines of NAME: value",
    "model_type": "it takes lines of key: value",
    "bool_parsing": "it takes true or false",
    "bool_type": "it takes true or false",
    "string_pattern_mismatch": NAME_RULE,
}
# What people bring from other tools, where the nearest key by spelling would mislead.
_INSTEAD = {
    **dict.fromkeys(("command", "commands", "entrypoint", "script"), "Did you mean `run`?"),
    "environment": "Did you mean `envs`?",
    "volumes": "Put a bucket under `mounts`, or a disk under `resources.data_disk`.",
    "service": "tpuctl runs jobs, not services. Remove it.",
    **dict.fromkeys(("config", "experimental"), "Remove it. Networks go under `resources`."),
    "resources.image_id": "Name a TPU runtime as `runtime_version`. Containers are not run.",
    "resources.max_hourly_cost": "Remove it. `budget` limits the whole cost.",
    "resources.accelerator_args.tpu_name": "Name the cluster with `resources.name`.",
    "resources.project": "Put it in tpuctl.toml, or pass --project.",
}


def checked(document: Document) -> JobFile:
    """What is sound in it. The rest is noted in the document."""
    file = _validated(document)
    if file.framework not in FRAMEWORKS:
        close = nearest(file.framework, FRAMEWORKS)
        remedy = f"Did you mean {close}?" if close else f"It takes {', '.join(FRAMEWORKS)}."
        document.refuse(("framework",), f"`framework` cannot be {file.framework!r}.", remedy)
    if file.num_nodes != "1":
        remedy = "Remove it, and ask for a larger slice: a v2-32 has four hosts."
        document.refuse(("num_nodes",), "`num_nodes` can only be 1, for one slice.", remedy)
    for name in file.secrets:
        if name in file.envs:
            document.refuse(("envs", name), f"{name} is also under `secrets`.", "Keep one.")
    for index, path in enumerate(file.outputs):
        if "://" in path or path.strip() in ("/", "~/"):
            cause = f"`outputs` cannot list {path!r}."
            document.refuse(("outputs", index), cause, "Name files or folders on the hosts.")
    return file


def _validated(document: Document) -> JobFile:
    try:
        return JobFile.model_validate(document.fields)
    except pydantic.ValidationError as error:
        problems: list[dict[str, Any]] = [dict(problem) for problem in error.errors()]
    # A misspelt `run` also shows as a missing one, and the misspelling says more.
    explained = [_explain(problem) for problem in problems[:MAX_FAULTS]]
    misspelt = any("mean `run`" in remedy for _, _, remedy in explained)
    for place, cause, remedy in explained:
        if not (misspelt and place == ("run",)):
            document.refuse(place, cause, remedy)
    fields = copy.deepcopy(document.fields)
    for problem in problems:
        _remove(fields, problem["loc"])
    try:
        return JobFile.model_validate({"run": "true"} | fields)
    except pydantic.ValidationError:
        return JobFile.model_validate({"run": "true"})


def _remove(fields: dict[str, Any], place: Place) -> None:
    key, *rest = place
    if rest and isinstance(inner := fields.get(str(key)), dict) and place[0] != "file_mounts":
        _remove(inner, tuple(rest))
    elif rest and isinstance(inner, dict):
        # Half a mount would be refused again, for what it then lacks.
        inner.pop(rest[0], None)
    else:
        fields.pop(str(key), None)


def required_variables(document: Document, file: JobFile) -> dict[str, BadInput]:
    """Those left blank for the caller to give, each with the error should nobody do so."""
    return {
        name: document.wrong(
            ("envs", name),
            f"{name} has no value.",
            f"Give one with --env {name}=VALUE, or for a token with --secret {name}. "
            f'If it is meant to be {"that text" if value else "empty"}, write "{value}".',
        )
        for name, value in file.envs.items()
        if value in NULLS and ("envs", name) in document.unquoted
    }


def _explain(problem: dict[str, Any]) -> tuple[Place, str, str]:
    """The place, the cause and the remedy. None quotes the value, which may be a secret."""
    place: Place = tuple(step for step in problem["loc"] if step != "[key]")
    if problem["type"] == "missing":
        return place, "It has no `run`.", "Add it, as in run: python train.py"
    if problem["type"] == "extra_forbidden":
        key = dotted(place)
        cause = f"tpuctl does not take `{key}`." if key in _INSTEAD else f"There is no key `{key}`."
        return place, cause, _instead(place)
    if place[0] == "secrets" and problem["type"] == "string_pattern_mismatch":
        # It may be NAME=value.
        return place, f"`secrets`: {NAME_RULE}.", "Correct it."
    what = _PROBLEMS.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    what = what.replace("Input should be", "it can only be")
    return place, f"`{dotted(place)}`: {what}.", "Correct it, or remove it."


def _instead(place: Place) -> str:
    sections: dict[Place, type[pydantic.BaseModel]] = {
        (): JobFile,
        ("resources",): Resources,
        ("resources", "accelerator_args"): AcceleratorArgs,
    }
    key, known = str(place[-1]), sections.get(place[:-1], FileMount).model_fields
    if dotted(place) in _INSTEAD:
        return _INSTEAD[dotted(place)]
    if len(place) == 1 and key in Resources.model_fields:
        return "Indent it under `resources`."
    if len(place) > 1 and key in JobFile.model_fields.keys() - {"name"}:
        return "It belongs at the top level, with no indent."
    close = nearest(key, known)
    return f"Did you mean `{close}`?" if close else f"The keys there are {', '.join(known)}."
