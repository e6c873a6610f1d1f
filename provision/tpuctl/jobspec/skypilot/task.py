"""Recognizes a SkyPilot task file, and translates its paths and secrets into tpuctl's."""

import re
from collections.abc import Iterator
from pathlib import Path

from tpuctl.config.settings import expand_home
from tpuctl.jobspec import script
from tpuctl.jobspec.jobfile.document import Document
from tpuctl.jobspec.jobfile.keys import JobFile, SkyResources
from tpuctl.jobspec.jobfile.mounts import HOME
from tpuctl.protocol.runs.records import SKYPILOT_VARIABLES
from tpuctl.protocol.secrets import credentials

_SKYPILOT_HOME = re.compile(r"/home/gcpuser(?![\w.-])")


def is_task(file: JobFile) -> bool:
    return bool(
        file.model_fields_set & {"file_mounts", "num_nodes"}
        or file.resources.model_fields_set & SkyResources.model_fields.keys()  # type: ignore[attr-defined]
        or re.search(r"\bSKYPILOT_|\bsky_workdir\b", f"{file.setup}\n{file.run}")
    )


def _with_tpuctl_home(text: str) -> str:
    """SkyPilot's user on Google Cloud is gcpuser, and tasks spell out its home."""
    return _SKYPILOT_HOME.sub(HOME, text)


def translated(file: JobFile) -> JobFile:
    # SkyPilot has a secret's value where we have its name. As a variable, it is sent as a secret.
    literal = {
        name: value
        for name, value in file.secrets.items()
        if credentials.find_tokens(f"{name}={value}") and not value.startswith("projects/")
    }
    return file.model_copy(
        update={
            "run": _with_tpuctl_home(file.run),
            "setup": _with_tpuctl_home(file.setup),
            "envs": {name: _with_tpuctl_home(value) for name, value in file.envs.items()} | literal,
            "secrets": {name: each for name, each in file.secrets.items() if name not in literal},
        }
    )


def local_path(given: str, beside: Path, current: Path) -> Path:
    """Resolve from the current folder, as SkyPilot does, if that is the task's project."""
    current = current.resolve()
    path = (current / expand_home(given)).resolve()
    in_project = beside.is_relative_to(current) and not script.is_catch_all(current)
    if in_project and path.is_relative_to(current) and path.exists():
        return path
    return (beside / expand_home(given)).resolve()


def unset_variables(document: Document, file: JobFile) -> Iterator[str]:
    for key, text in (("setup", file.setup), ("run", file.run)):
        for name in dict.fromkeys(re.findall(r"\$\{?(SKYPILOT_\w+)", text)):
            if name not in file.envs and name not in SKYPILOT_VARIABLES:
                yield f"{document.where((key,))}: {name} is not set."
