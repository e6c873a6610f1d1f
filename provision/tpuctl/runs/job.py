"""Turns what follows `tpuctl run` into a job: a bundled name, a folder, a file or a command."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpuctl.assets import JOBS
from tpuctl.errors import BadInput
from tpuctl.protocol.runs import Framework, Mount
from tpuctl.runs.arguments import taking_arguments
from tpuctl.settings import expand_home

_FILE_NAMES = ("job.yaml", "job.yml")


@dataclass(frozen=True)
class Job:
    name: str
    command: str
    arguments: tuple[str, ...] = ()
    folders: Mapping[str, Path] = field(default_factory=dict)
    """What to ship, by its place in the working folder. "" is that folder itself."""
    setup: str = ""
    envs: Mapping[str, str] = field(default_factory=dict)
    data: str = ""
    keep_checkpoints: bool = True
    description: str = ""
    framework: Framework = "jax"
    secrets: Mapping[str, str] = field(default_factory=dict)
    """For each variable, its secret in Secret Manager, or "" to take it from this environment."""
    outputs: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    resources: Mapping[str, Any] = field(default_factory=dict)
    """Options of `up`, for `launch`."""
    extra_files: Mapping[str, bytes] = field(default_factory=dict)
    """Shipped with the folders, though they are in none."""
    warnings: tuple[str, ...] = ()

    @property
    def buckets(self) -> set[str]:
        """Every bucket that its command, arguments, variables or data name."""
        text = " ".join((self.command, self.setup, self.data, *self.arguments, *self.envs.values()))
        return set(re.findall(r"gs://([a-z0-9][-a-z0-9_.]+[a-z0-9])(?![-\w.]*[$*{])", text))


def bundled_names() -> list[str]:
    return sorted(file.parent.name for file in JOBS.glob("*/job.yaml"))


def resolve(given: str | Path | None, arguments: Sequence[str], folder: Path) -> Job:
    """With nothing `given`, the arguments are the command, and `folder` is shipped."""
    if given is None:
        return _of_command(arguments, folder)
    path = folder / expand_home(given)
    own = next((path / name for name in _FILE_NAMES if (path / name).is_file()), None)
    if own or (path.is_file() and path.suffix.lower() in (".yaml", ".yml")):
        return _of_file(own or path, arguments)
    if str(given) in bundled_names():
        return _of_file(JOBS / given / "job.yaml", arguments)
    if path.exists():
        raise BadInput(
            f"{given} is not a job.",
            cause="A job is a folder with a job.yaml, or such a file.",
            remedy="To run a command, put it after --, as in: tpuctl run -- python train.py",
        )
    close = difflib.get_close_matches(str(given), bundled_names(), n=1)
    raise BadInput(
        f"There is no job {str(given)!r}.",
        cause=f"It is not a folder here, nor a bundled job ({', '.join(bundled_names())}).",
        remedy=f"Did you mean {close[0]}?" if close else "To run a command, put it after --.",
    )


def _of_command(words: Sequence[str], folder: Path) -> Job:
    if not words:
        raise BadInput(
            "What should run?",
            cause="Neither a job nor a command was given.",
            remedy="Try `tpuctl run mnist`, `tpuctl run FOLDER` or `tpuctl run -- COMMAND`.",
        )
    # A home folder holds keys and everything else; nobody means to ship it.
    folders = {} if Path.home().resolve().is_relative_to(folder.resolve()) else {"": folder}
    return Job(_as_name(Path(words[0]).name), '"$@"', tuple(words), folders)


def _of_file(path: Path, arguments: Sequence[str]) -> Job:
    from tpuctl.runs.jobfile import read_job_file

    file, here = read_job_file(path), path.resolve().parent
    folders = {"": (here / expand_home(file.workdir)).resolve()}
    for included in file.include:
        folder = (here / expand_home(included)).resolve()
        if folder.name in folders:
            raise BadInput(
                f"Cannot use {path}.",
                cause=f"It includes two folders named {folder.name}.",
                remedy="Each is shipped under its last name, so rename one.",
            )
        folders[folder.name] = folder
    for folder in folders.values():
        if not folder.is_dir():
            raise BadInput(
                f"Cannot use {path}.",
                cause=f"{folder} is not a folder.",
                remedy="Paths in `workdir` and `include` start from the job file's own folder.",
            )
        if folder == Path.home().resolve():
            raise BadInput(
                f"Cannot use {path}.",
                cause="It would ship your whole home folder, with the keys in it.",
                remedy="Move the job to a folder of its own, or name one as `workdir`.",
            )
    command = taking_arguments(file.run, path) if arguments else file.run.rstrip()
    return Job(
        name=_as_name(file.name or (here.name if path.name in _FILE_NAMES else path.stem)),
        command=command,
        arguments=tuple(arguments),
        folders=folders,
        setup=file.setup,
        envs=file.envs,
        data=file.data,
        keep_checkpoints=file.keep_checkpoints,
        description=file.description,
    )


def _as_name(text: str) -> str:
    """It becomes part of the run's id, and so of folder names."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:30].strip("-") or "job"
