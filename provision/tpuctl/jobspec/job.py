"""Turns what follows `tpuctl run` into a job: a name, a folder, a file or a command."""

import re
import shlex
import shutil
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpuctl.assets import JOBS
from tpuctl.config.settings import expand_home
from tpuctl.config.text import nearest
from tpuctl.errors import BadInput
from tpuctl.jobspec import script
from tpuctl.jobspec.arguments import taking_arguments
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.requirements.python_version import Wanted
from tpuctl.jobspec.source import Source
from tpuctl.protocol.runs.records import Copy, Framework, Mount

if TYPE_CHECKING:
    from tpuctl.jobspec.jobfile.document import Document
    from tpuctl.jobspec.jobfile.keys import JobFile

_FILE_NAMES = ("job.yaml", "job.yml")


@dataclass(frozen=True)
class Job:
    name: str
    command: str
    arguments: tuple[str, ...] = ()
    folders: Mapping[str, Path] = field(default_factory=dict)
    """What to ship, by its place in the working folder. "" is that folder itself."""
    setup: str = ""
    python: str | None = None
    """The version that it asks for, such as "3.12". None leaves that to the project's files."""
    pythons: tuple[Wanted, ...] = ()
    """What the files around a script ask for."""
    source: Source | None = field(default=None, repr=False, compare=False)
    envs: Mapping[str, str] = field(default_factory=dict)
    required_envs: Mapping[str, BadInput] = field(default_factory=dict, compare=False)
    """Those that the job file leaves blank, each with the error for a run that lacks it."""
    data: str = ""
    data_from: Path | None = None
    """Where a relative path in `data` starts from: the job file's folder."""
    keep_checkpoints: bool = True
    restore_workdir: bool = True
    description: str = ""
    framework: Framework | None = None
    """None if only its code and requirements can tell."""
    secrets: Mapping[str, str] = field(default_factory=dict)
    """For each variable, its secret in Secret Manager, or "" to take it from this environment."""
    outputs: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    copies: tuple[Copy, ...] = ()
    skypilot: bool = False
    """Whether it is a SkyPilot task, and gets what SkyPilot would give it on the hosts."""
    conda: bool = False
    """Whether it calls conda, and installs none."""
    max_restarts: int = 0
    resources: Mapping[str, Any] = field(default_factory=dict)
    """Options of `up`, for `launch`."""
    extra_files: Mapping[str, bytes] = field(default_factory=dict)
    """Shipped with the folders, though they are in none."""
    warnings: tuple[str, ...] = ()
    file: Path | None = None
    """The job file, if there is one."""

    def indirect_inputs(self, bundle: Bundle) -> str:
        """The code's digest, if `setup` can reach the code by other names than its own."""
        named = "sky_workdir" in " ".join((self.setup, *self.envs.values()))
        return bundle.digest if named or any("://" not in c.source for c in self.copies) else ""


def bundled_names() -> list[str]:
    return sorted(file.parent.name for file in JOBS.glob("*/job.yaml"))


def resolve(
    given: str | Path | None,
    arguments: Sequence[str],
    folder: Path,
    variables: Mapping[str, str] | None = None,
) -> Job:
    """With nothing `given`, the arguments are the command, and `folder` is shipped.

    `variables` are those of the command line, which a job file's mounts may name.
    """
    try:
        if given is None:
            return _of_command(arguments, folder)
        return _resolve(given, arguments, folder, variables or {})
    except OSError as error:
        remedy = "Check the name, and that you may read it."
        raise BadInput("Cannot read the job.", cause=f"{error}.", remedy=remedy) from error


def _resolve(
    given: str | Path, arguments: Sequence[str], folder: Path, variables: Mapping[str, str]
) -> Job:
    path = folder / expand_home(given)
    own = next((path / name for name in _FILE_NAMES if (path / name).is_file()), None)
    if own or (path.is_file() and path.suffix.lower() in (".yaml", ".yml")):
        return _of_file(own or path, arguments, folder, variables)
    if str(given) in bundled_names():
        return _of_file(JOBS / given / "job.yaml", arguments, folder, variables)
    if script.is_script(path):
        return _of_launch(path.stem, script.of_script(path, folder), arguments)
    raise _no_job(str(given), path, arguments)


def _no_job(given: str, path: Path, arguments: Sequence[str]) -> BadInput:
    def near(folder: Path) -> list[str]:
        kinds = (".py", ".ipynb", ".sh", ".yaml", ".yml")
        found = (f for f in folder.glob("[!._]*") if f.suffix in kinds and f.name != "setup.py")
        return sorted((f.name for f in found), key=lambda n: (not re.match("train|main", n), n))

    if path.is_dir():
        example = shlex.quote(str(Path(given, *(near(path) or ["train.py"])[:1])))
        remedy = f"Name what to run, as in `tpuctl run {example}`, or add a job.yaml with `run:`."
        return BadInput(f"{given} is not a job.", cause="It has no job.yaml.", remedy=remedy)
    if path.exists():
        return BadInput(
            f"{given} is not a job.",
            cause="It is not a job file, a notebook, a .py or .sh script, or executable.",
            remedy="Make it executable (chmod +x), or put a command that runs it after --.",
        )
    words = given.split()
    if words and (re.fullmatch(r"python[\d.]*|torchrun|uv", words[0]) or shutil.which(words[0])):
        rest = shlex.join(arguments) or ("" if words[1:] else "...")
        return BadInput(
            f"There is no job {given!r}.",
            cause="That looks like a command.",
            remedy=f"Put it after --: `tpuctl run -- {f'{given} {rest}'.strip()}`. A script needs "
            "only its name: `tpuctl run train.py -- ARGUMENTS`.",
        )
    beside = (str(Path(given).parent / name) for name in near(path.parent))
    close = nearest(given, [*bundled_names(), *beside])
    return BadInput(
        f"There is no job {given!r}.",
        cause=f"It is no file or folder here, nor a bundled job ({', '.join(bundled_names())}).",
        remedy=f"Did you mean {close}?" if close else "To run a command, put it after --.",
    )


def _of_command(words: Sequence[str], folder: Path) -> Job:
    if not words:
        raise BadInput(
            "What should run?",
            cause="Neither a job nor a command was given.",
            remedy="Try `tpuctl run mnist`, `tpuctl run train.py` or `tpuctl run -- COMMAND`.",
        )
    return _of_launch(Path(words[0]).name, script.of_command(words, folder), words)


def _of_launch(name: str, launch: script.Launch, arguments: Sequence[str]) -> Job:
    return Job(
        name=_as_name(name),
        command=launch.command,
        arguments=tuple(arguments),
        folders=launch.folders,
        setup=launch.setup,
        pythons=tuple(launch.pythons),
        source=launch.source,
        extra_files=launch.extra_files,
        warnings=tuple(launch.warnings),
    )


def _of_file(path: Path, arguments: Sequence[str], current: Path, given: Mapping[str, str]) -> Job:
    # pydantic and the YAML parser are slow to load, and most commands read no job file.
    from tpuctl.jobspec.jobfile import keys as job_keys
    from tpuctl.jobspec.jobfile import load as jobfile
    from tpuctl.jobspec.jobfile import mounts as job_mounts
    from tpuctl.jobspec.jobfile import resources as job_resources
    from tpuctl.jobspec.jobfile.document import Document
    from tpuctl.jobspec.skypilot import conda, resources, task

    document, here = Document.read(path), path.resolve().parent
    file = jobfile.checked(document)
    if is_task := task.is_task(file):
        file = task.translated(file)
    required = jobfile.required_variables(document, file)
    variables = {name: text for name, text in file.envs.items() if name not in required} | {**given}
    start = current if is_task and path.name not in _FILE_NAMES else here
    locate = partial(task.local_path, beside=here, current=start)
    folders = _folders(document, file, here, locate, is_task=is_task)
    mounts = job_mounts.Mounts(document, folders, variables, locate)
    mounts.read(file)
    its_conda = conda.check(document, file, variables, folders.get("") if is_task else None)
    if its_conda:
        file = conda.with_our_folder(file)
    options = job_resources.options_of(document, file.resources)
    restarts = resources.max_restarts(document, file.resources)
    document.require_sound()
    given_setup = file.setup or is_task or "" not in folders
    implied = script.Launch("") if given_setup else script.implied_by(file.run, folders[""])
    return Job(
        name=_as_name(file.name or (here.name if path.name in _FILE_NAMES else path.stem)),
        command=taking_arguments(file.run, path) if arguments else file.run.rstrip(),
        arguments=tuple(arguments),
        folders=folders,
        setup=file.setup or implied.setup,
        python=file.python or (its_conda.python if its_conda else None),
        envs=file.envs,
        required_envs=required,
        data=file.data,
        data_from=here,
        keep_checkpoints=file.keep_checkpoints,
        restore_workdir=file.restore_workdir,
        file=path,
        description=file.description,
        framework=job_keys.FRAMEWORKS[file.framework]
        if "framework" in file.model_fields_set
        else None,
        secrets=file.secrets,
        outputs=file.outputs,
        mounts=tuple(mounts.mounted),
        copies=tuple(mounts.copies),
        extra_files={**implied.extra_files, **mounts.files},
        skypilot=is_task,
        conda=its_conda is not None,
        max_restarts=restarts,
        resources=options,
        warnings=(
            *implied.warnings,
            *task.unset_variables(document, file),
            *resources.doubts(document, file.resources),
        ),
    )


def _folders(
    document: "Document",
    file: "JobFile",
    here: Path,
    locate: Callable[[str], Path],
    *,
    is_task: bool,
) -> dict[str, Path]:
    folders: dict[str, Path] = {}
    named = [("include", (here / expand_home(each)).resolve()) for each in file.include]
    if "workdir" in file.model_fields_set:
        named.insert(0, ("workdir", locate(file.workdir)))
    # SkyPilot ships nothing unasked, so its tasks are often kept in a home folder.
    elif not (is_task and script.is_catch_all(here)):
        named.insert(0, ("workdir", here))
    for key, folder in named:
        name = folder.name if key == "include" else ""
        if script.is_catch_all(folder):
            cause = f"It would ship all of {folder}, with whatever private files are there."
            if script.holds_home(folder):
                cause = "It would ship your whole home folder, with the keys in it."
            remedy = "Move the job to a folder of its own, or name one as `workdir`."
        elif name in folders:
            cause = f"It includes two folders named {name}."
            remedy = "Each is shipped under its last name, so rename one."
        elif not folder.is_dir():
            cause = f"{folder} is not a folder."
            remedy = f"Paths in `{key}` start from the job file's own folder."
        else:
            folders[name] = folder
            continue
        document.refuse((key,), cause, remedy)
    return folders


def _as_name(text: str) -> str:
    """It becomes part of the run's id, and so of folder names."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[^a-z0-9]+", "-", bare.lower())[:30].strip("-") or "job"
