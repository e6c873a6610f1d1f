"""Checks that a job uses only the conda commands that the hosts emulate.

The hosts have no conda. There, a named environment is the job's own virtual environment.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tpuctl.config import input_limits
from tpuctl.config.text import decode_text
from tpuctl.jobspec.jobfile.document import Document
from tpuctl.jobspec.jobfile.keys import JobFile
from tpuctl.jobspec.used_files import without_comments
from tpuctl.protocol.conda import IGNORED_COMMANDS, OPTIONS_WITH_VALUE, PYPI_PACKAGES

_INSTALLER = re.compile(
    r"(?i)(mini(conda|forge)|mambaforge|anaconda)[^/\n]{0,99}\.sh|micromamba"
    r"|\bapt(-get)? .{0,99}\binstall [^;&|\n]{0,99}\bconda\b"
)
_CALL = re.compile(
    r"(?m)(?:^|[;&|({!`]|\b(?:if|then|else|do)\s)[ \t]*(?:conda|(?:source|\.)(?= +activate\b))"
    r"[ \t]+([^;&|)`\n]*)"
)
_CONDA_FOLDER = re.compile(
    r"(?:~|\$HOME|\$\{HOME\}|/home/[^/\s]+|/opt)/(?:miniconda3?|anaconda3|conda)(?=/)"
)
_SUPPORTED = {"activate", "run", "info", "list", "env list", "env remove", "--version"}
_REMEDY = "Use pip or apt-get, or install Miniforge in `setup`, which tpuctl then leaves alone."


@dataclass(frozen=True)
class Conda:
    """A job's use of conda."""

    python: str | None


def check(
    document: Document, file: JobFile, variables: Mapping[str, str], scripts: Path | None
) -> Conda | None:
    """None if the job uses no conda, or installs its own. `scripts` is its working directory."""
    texts = [
        (key, script, without_comments(text).replace("\\\n", " "))
        for key, script, text in _shell_sources(file, scripts)
    ]
    if any(_INSTALLER.search(text) for _, _, text in texts):
        return None
    known, pythons, used = dict(variables), [file.python] if file.python else [], False
    for key, script, text in texts:
        assigned = re.findall(r"""(?m)^[ \t]*(?:export +)?(\w+)=["']?([\w.-]+)["']? *$""", text)
        known |= dict(assigned)
        if folder := _CONDA_FOLDER.search(text):
            used = True
            if script:
                cause = f"{script} uses {folder[0]}, which the hosts do not have."
                document.add_error((key,), cause, "Write $(conda info --base) there.")
        for call in _CALL.findall(text):
            used = True
            command, packages = _parsed(Template(call).safe_substitute(known))
            pythons += filter(None, map(_python, packages))
            if problem := _unsupported(command, packages):
                where = script or f"`{key}`"
                document.add_error((key,), f"{where}: the hosts have no conda, {problem}.", _REMEDY)
    if len({tuple(version.split(".")[:2]) for version in pythons}) > 1:
        cause = f"The job asks for Python {' and '.join(dict.fromkeys(pythons))}."
        document.add_error(("setup",), cause, "A job has one environment. Use one version.")
    return Conda(next(iter(pythons), None)) if used else None


def with_conda_prefix(file: JobFile) -> JobFile:
    """For lines such as `source ~/miniconda3/etc/profile.d/conda.sh`."""
    run, setup = (_CONDA_FOLDER.sub("${CONDA_PREFIX}", text) for text in (file.run, file.setup))
    return file.model_copy(update={"run": run, "setup": setup})


def _shell_sources(file: JobFile, scripts: Path | None) -> Iterator[tuple[str, str | None, str]]:
    """Each key with its own text, and then with the name and text of each script it calls."""
    for key, text in (("setup", file.setup), ("run", file.run)):
        yield key, None, text
        words = (word.rpartition("sky_workdir/")[2] for word in re.split(r"[^\w./-]+", text))
        for name in dict.fromkeys(word for word in words if word.endswith(".sh")):
            if scripts and name[0] != "/" and len(name) < 200 and (scripts / name).is_file():
                with (scripts / name).open("rb") as content:
                    head = content.read(input_limits.JOB_FILE.size)
                yield key, name, decode_text(head, errors="replace")


def _parsed(call: str) -> tuple[str, list[str]]:
    """Its subcommand, and the packages that it installs."""
    words = re.sub(r"""["']""", "", re.sub(r"\s\d?[<>]+\s*\S*", " ", call)).split() or [""]
    length = 2 if words[0] == "env" else 1
    command, rest = " ".join(words[:length]), words[length:]
    if command == "remove" and "--all" in rest:
        return "env remove", []
    if command not in ("create", "install"):
        return command, []
    pairs = zip(["", *rest], rest, strict=False)
    listed = [word for before, word in pairs if before not in OPTIONS_WITH_VALUE and word[0] != "-"]
    return command, listed + [word for word in rest if word.startswith(("--file=", "--clone="))]


def _python(package: str) -> str | None:
    found = re.fullmatch(r"python(?:==?|[>~]=)(3\.\d+)(?:\.\d+|\.?\*)?", package)
    return found[1] if found else None


def _unsupported(command: str, packages: list[str]) -> str | None:
    if command not in {"create", "install", *_SUPPORTED, *IGNORED_COMMANDS}:
        return f"so `conda {command}` cannot work"
    unavailable = [
        package
        for package in packages
        if not (_python(package) or package in ("python", "python=3"))
        and re.split("[=<>]", package.rpartition("::")[2])[0] not in PYPI_PACKAGES
    ]
    return f"so it cannot install {', '.join(unavailable)}" if unavailable else None
