"""Reads job.yaml, and says where and why it is wrong."""

import re
from collections.abc import Iterator
from typing import Any

import pydantic

from tpuctl.config.settings import nearest
from tpuctl.errors import BadInput
from tpuctl.jobspec.document import NULLS, Document, Place, dotted
from tpuctl.jobspec.envs import NAME_RULE
from tpuctl.jobspec.job_keys import FRAMEWORKS, AcceleratorArgs, FileMount, JobFile, Resources

_DOCS = "docs/job-files.md describes each key."
_PROBLEMS = {
    "string_type": "it takes text, not a list or a mapping",
    "tuple_type": "it takes a list of paths",
    "dict_type": "it takes lines of NAME: value",
    "model_type": "it takes lines of key: value",
    "bool_parsing": "it takes true or false",
    "bool_type": "it takes true or false",
    "string_pattern_mismatch": NAME_RULE,
}
_FIXED = "A TPU's size fixes its hosts' hardware. Remove it."
# What people bring from other tools, where the nearest key by spelling would mislead.
_INSTEAD = {
    **dict.fromkeys(("command", "commands", "entrypoint", "script"), "Did you mean `run`?"),
    "environment": "Did you mean `envs`?",
    "volumes": "Put a bucket under `mounts`, or a disk under `resources.data_disk`.",
    **dict.fromkeys(("resources.cpus", "resources.memory", "resources.disk_tier"), _FIXED),
    "resources.disk_size": "A TPU's boot disk has a fixed size. For more, use `data_disk`.",
    "resources.image_id": "Name a TPU runtime as `runtime_version`. Containers are not run.",
    "resources.ports": "Remove it, and reach a port with `tpuctl forward`.",
    "resources.autostop": "Use `idle`, as in idle: 30m. An idle cluster is deleted, not stopped.",
    "resources.job_recovery": "Remove it: preemptions are recovered from. For a job's own "
    "failures there is --max-restarts.",
    **dict.fromkeys(
        ("resources.any_of", "resources.ordered"), "Give one size. `zone` may be a list."
    ),
    "resources.accelerator_args.tpu_name": "Name the cluster with `resources.name`.",
    "resources.project": "Put it in tpuctl.toml, or pass --project.",
}
_SKYPILOT = {
    "SKYPILOT_NODE_RANK": '"$TPUCTL_WORKER_ID"',
    "SKYPILOT_NUM_NODES": '"$TPUCTL_NUM_WORKERS"',
    "SKYPILOT_NODE_IPS": r"""$(tr , '\n' <<<"$TPUCTL_WORKER_IPS")""",
    "SKYPILOT_TASK_ID": '"$TPUCTL_RUN_ID"',
}


def checked(document: Document) -> JobFile:
    try:
        file = JobFile.model_validate(document.fields)
    except pydantic.ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling says more.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        # Not chained, since pydantic's message quotes the values, and a secret may be among them.
        raise _explain(document, dict(first)) from None
    if file.framework not in FRAMEWORKS:
        close = nearest(file.framework, FRAMEWORKS)
        remedy = f"Did you mean {close}?" if close else f"It takes {', '.join(FRAMEWORKS)}."
        raise document.wrong(("framework",), f"`framework` cannot be {file.framework!r}.", remedy)
    if file.num_nodes != "1":
        remedy = "Remove it, and ask for a larger slice: a v2-32 has four hosts."
        raise document.wrong(("num_nodes",), "`num_nodes` can only be 1, for one slice.", remedy)
    for name in file.secrets:
        if name in file.envs:
            raise document.wrong(("envs", name), f"{name} is also under `secrets`.", "Keep one.")
    for index, path in enumerate(file.outputs):
        if "://" in path or path.strip() in ("/", "~/"):
            cause = f"`outputs` cannot list {path!r}."
            raise document.wrong(("outputs", index), cause, "Name files or folders on the hosts.")
    return file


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


def doubts(document: Document, file: JobFile) -> Iterator[str]:
    """Where a file written for SkyPilot would mean something else here."""

    def at(*place: str) -> str:
        return f"{document.path.name}, line {document.line(place)}"

    for path, mount in file.file_mounts.items():
        if mount.mode == "copy":
            yield (
                f"{at('file_mounts', path)}: {path} is mounted read-only, not copied, "
                f"so {mount.source} must be a folder."
            )
    for key, text in (("setup", file.setup), ("run", file.run)):
        for name in dict.fromkeys(re.findall(r"\bSKYPILOT_\w+", text)):
            if name not in file.envs and name not in _SKYPILOT:
                yield f"{at(key)}: {name} is not set."


def with_skypilot_variables(command: str, file: JobFile) -> str:
    """Sets those that it names. Left empty, they would give every host the same rank."""
    names = (name for name in _SKYPILOT if name in command and name not in file.envs)
    return "".join(f"export {name}={_SKYPILOT[name]}; " for name in names) + command


def _explain(document: Document, problem: dict[str, Any]) -> BadInput:
    place: Place = tuple(step for step in problem["loc"] if step != "[key]")
    if problem["type"] == "missing":
        example = "run: python train.py" if place == ("run",) else "source: gs://BUCKET/FOLDER"
        return document.wrong(place, f"It has no `{dotted(place)}`.", f"Add it, as in {example}")
    if problem["type"] == "extra_forbidden":
        key = dotted(place)
        cause = f"tpuctl does not take `{key}`." if key in _INSTEAD else f"There is no key `{key}`."
        return document.wrong(place, cause, _instead(place))
    if place[0] == "secrets" and problem["type"] == "string_pattern_mismatch":
        # It may be NAME=value.
        return document.wrong(place, f"`secrets`: {NAME_RULE}.", _DOCS)
    what = _PROBLEMS.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    what = what.replace("Input should be", "it can only be")
    return document.wrong(place, f"`{dotted(place)}`: {what}.", _DOCS)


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
