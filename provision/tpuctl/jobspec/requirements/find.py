"""Finds where a script's project lists its packages, and says how to install them."""

import posixpath
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuctl import units
from tpuctl.config import input_limits
from tpuctl.config.text import decode_text
from tpuctl.errors import BadInput
from tpuctl.jobspec.requirements.lines import logical_lines
from tpuctl.jobspec.requirements.pyproject import Pyproject

NO_GIT_VERSION = "SETUPTOOLS_SCM_PRETEND_VERSION=0.0.0"
"""For a project that takes its version from git's history, which is not uploaded."""

_GENERATED = ".tpuctl/from-pyproject.txt"
_PACKAGE_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# uv ignores --trusted-host, and prefers a cluster's index to the file's --index-url.
_ONLY_PIP_OBEYS = re.compile(r"(?m)^\s*(?:-i|--index-url|--trusted-host)")
_MENTION = re.compile(
    r"""(?:(-[rce]|--requirement|--constraint|--editable)[\s=]*|(?=\.))["']?([^"'\[;]+)"""
)


@dataclass(frozen=True)
class Requirements:
    setup: str
    generated: Mapping[str, bytes] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    """Files that setup reads, which must be uploaded whatever the ignore files say."""


def find(start: Path, root: Path, imports: Collection[str], *, alone: bool) -> Requirements | None:
    """The nearest from `start` up to `root`. With `alone`, the rest of `root` is not uploaded."""
    folders = [folder for folder in (start, *start.parents) if folder.is_relative_to(root)]
    for folder in folders:
        if (file := folder / "requirements.txt").is_file():
            found = _of_requirements_file(file, root)
            return found if alone else _with_own_package(found, folders, root, imports)
        project = Pyproject.read(folder / "pyproject.toml")
        locks = [each / "uv.lock" for each in folders[folders.index(folder) :]]
        lock = next(filter(Path.is_file, locks), None)
        # A lock further up is this project's only if they are in one workspace.
        if lock and lock.parent != folder:
            top = Pyproject.read(lock.with_name("pyproject.toml"))
            lock = lock if top.get("tool", "uv", "workspace") else None
        of_uv = project.get("project") and (lock or project.get("tool", "uv", "sources"))
        if not alone and (of_uv or project.get("tool", "uv", "workspace", "members")):
            return _of_uv_project(project, lock, root)
        if listed := of_project(project, root, alone=alone):
            return listed
    return None


def ignoring_required_version(setup: str, start: Path, root: Path) -> str:
    """uv would stop at a project's `required-version`, unless it reads none of its settings."""
    folders = (folder for folder in (start, *start.parents) if folder.is_relative_to(root))
    files = (folder / name for folder in folders for name in ("pyproject.toml", "uv.toml"))
    for content in map(input_limits.REQUIREMENTS.read, filter(Path.is_file, files)):
        # Only a lower bound is sure to stay true.
        if re.search(rb"""(?m)^required-version\s*=\s*["'](?!>=?[\s\d.]*["'])""", content):
            return re.sub(r"\buv (pip install|sync --active)", r"\g<0> --no-config", setup)
    return setup


def of_project(project: Pyproject, root: Path, *, alone: bool) -> Requirements | None:
    lines = project.dependencies(["tpu"])
    # In a file, so that setup's text stays the same and the hosts keep their environment.
    generated = {_GENERATED: "".join(f"{line}\n" for line in lines).encode()} if lines else {}
    steps = [f"uv pip install -r {_GENERATED}"] * bool(lines)
    if not alone and project.is_package:
        steps.append(_editable(project, root, dependencies=project.is_dynamic))
    return Requirements("\n".join(steps), generated) if steps else None


def _of_uv_project(project: Pyproject, lock: Path | None, root: Path) -> Requirements:
    place = project.file.parent.relative_to(root).as_posix()
    words = ['uv sync --active --inexact --python "$VIRTUAL_ENV"']
    words += [f"--project {shlex.quote(place)}"] * (place != ".")
    words += ["--extra tpu"] * project.has_tpu_extra
    setup = _prefix(project) + " ".join(words)
    if project.is_package and not (
        project.get("build-system") or project.get("tool", "uv", "package")
    ):
        # uv leaves out a project that names no build system.
        setup += "\n" + _editable(project, root, dependencies=False)
    return Requirements(setup, files=(project.file, *filter(None, [lock])))


def _with_own_package(
    found: Requirements, folders: list[Path], root: Path, imports: Collection[str]
) -> Requirements:
    for folder in folders:
        # A script in src/ itself can already import the packages beside it.
        if folders[0] != folder / "src" and any((folder / "src" / n).is_dir() for n in imports):
            project = Pyproject.read(folder / "pyproject.toml")
            if project.has_src_layout:
                step = _editable(project, root, dependencies=False)
                return replace(found, setup=f"{found.setup}\n{step}")
    return found


def _editable(project: Pyproject, root: Path, *, dependencies: bool) -> str:
    place = f"./{project.file.parent.relative_to(root).as_posix()}".removesuffix("/.")
    target = shlex.quote(place + "[tpu]" * (dependencies and project.has_tpu_extra))
    return f"{_prefix(project)}uv pip install{'' if dependencies else ' --no-deps'} -e {target}"


def _prefix(project: Pyproject) -> str:
    from_git = re.search(r"setuptools.scm|hatch.vcs", " ".join(project.build_requirements))
    return f"{NO_GIT_VERSION} " if from_git else ""


def _referenced_paths(name: str, text: str) -> list[str]:
    """The local files and folders that a requirements file names, from the working directory."""
    found: list[str] = []
    for _, line in logical_lines(text):
        if match := _MENTION.match(line):
            flag, path = match[1], match[2].strip()
            if flag in ("-e", "--editable"):
                # Its code is used in place, so only its packaging files matter.
                found += (posixpath.join(path, file) for file in _PACKAGE_FILES)
            else:
                found.append(posixpath.join(posixpath.dirname(name), path) if flag else path)
    return [posixpath.normpath(path) for path in found]


def _of_requirements_file(file: Path, root: Path) -> Requirements:
    names, all_text = [file.relative_to(root).as_posix()], ""
    limit = input_limits.REQUIREMENTS.size
    for name in names:
        listing = name.endswith((".txt", ".in"))
        content = input_limits.REQUIREMENTS.read(root / name) if listing else b""
        text = decode_text(content, errors="replace")
        all_text += text + "\n"
        inside = (
            other for other in _referenced_paths(name, text) if not other.startswith(("..", "/"))
        )
        names += [n for n in dict.fromkeys(inside) if n not in names and (root / n).is_file()]
        if len(names) > input_limits.REQUIREMENTS_FILES or len(all_text) > limit + len(names):
            raise BadInput(
                f"{file} includes too many files or requirements.",
                cause=f"The limit is {input_limits.REQUIREMENTS_FILES} files, and "
                f"{units.size(limit)} of requirements in all.",
                remedy="Merge them, or install them in the `setup` of a job file.",
            )
    # The file was written for pip, which takes the best version that any of its indexes has.
    as_pip = " --index-strategy unsafe-best-match" * ("--extra-index-url" in all_text)
    installer = "pip install" if _ONLY_PIP_OBEYS.search(all_text) else f"uv pip install{as_pip}"
    setup = f"{installer} -r {shlex.quote(names[0])}"
    return Requirements(setup, files=tuple(root / name for name in names))
