"""`uv` on a host: BASE_FOLDERS [ARGUMENT...]. It works on layered environments, through their pip.

Whatever Python is asked for, the environment has tpuctl's own.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_HERE = Path(__file__).parent
_OWN = f"{sys.version_info.major}.{sys.version_info.minor}"
_FOR_PIP = {
    "--requirements": "--requirement",
    "--constraints": "--constraint",
    "--default-index": "--index-url",
    "--index": "--extra-index-url",
    "--reinstall": "--force-reinstall",
    "--no-cache": "--no-cache-dir",
    "--offline": "--no-index",
}


def main(base: str, *arguments: str) -> None:
    # Options that pip does not have, or that only uv's own environments need.
    parser = argparse.ArgumentParser(prog="uv", allow_abbrev=False, add_help=False)
    parser.add_argument("-p", "--python", default="")
    parser.add_argument("--project", type=Path, default=Path())
    for name in ("index-strategy", "link-mode", "prerelease", "resolution", "torch-backend"):
        parser.add_argument(f"--{name}")
    for name in ("active", "compile-bytecode", "frozen", "inexact", "locked", "managed-python"):
        parser.add_argument(f"--{name}", action="store_true")
    for name in ("no-config", "no-progress", "no-project", "no-sync", "seed", "system"):
        parser.add_argument(f"--{name}", action="store_true")
    own, command = list(arguments), []
    if own[:1] == ["run"]:
        start = next((at for at in range(1, len(own)) if _starts_command(own, at)), len(own))
        own, command = own[:start], own[start:]
    options, words = parser.parse_known_args(own)
    quiet = ["--quiet"] * bool({"-q", "--quiet"} & set(words))
    verb, *rest = [word for word in words if word not in ("-q", "--quiet")] or [""]
    active = Path(os.environ.get("VIRTUAL_ENV") or ".venv")
    project = active if options.active else options.project / ".venv"
    if verb == "venv":
        # A layer needs no index, so these two change nothing.
        rest = [word for word in rest if word not in ("--no-offline", "--no-index")]
        has_folder = any(not word.startswith("-") for word in rest)
        _create_venv(base, options.python, *rest, *[".venv"] * (not has_folder))
    elif verb == "pip":
        python = Path(options.python) if "/" in options.python else active
        venv = python.parents[1] if python.is_file() else python
        _pip(venv, *(_as_pip_option(word) for word in rest), *quiet)
    elif verb == "sync":
        _sync(base, options.project, project, rest, quiet)
    elif verb == "run" and command:
        if options.no_project or not (options.project / "pyproject.toml").exists():
            project = active
        elif not options.no_sync:
            _sync(base, options.project, project, [w for w in rest if w != "--"], ["--quiet"])
        os.environ["PATH"] = f"{project.absolute() / 'bin'}:{os.environ['PATH']}"
        words = ["python"] * command[0].endswith((".py", "-m")) + command
        os.execvp(words[0], words)
    elif verb in ("python", "cache", "self"):
        _say(f"skipped `uv {verb}`")
    else:
        _real_uv(base, *arguments)


def _starts_command(words: list[str], at: int) -> bool:
    values = ("-p", "--python", "--project", "--extra", "--group", "--package")
    return words[at] == "-m" or (not words[at].startswith("-") and words[at - 1] not in values)


def _as_pip_option(word: str) -> str:
    flag, equals, value = word.partition("=")
    return _FOR_PIP.get(flag, flag) + equals + value


def _create_venv(base: str, python: str, *arguments: str) -> None:
    if "/" in python:
        # The host's own python3 makes a layer too.
        _call([python, "-m", "venv", *arguments])
        return
    if python[:1].isdigit() and not f"{python}.".startswith(f"{_OWN}."):
        _say(f"using tpuctl's own Python {_OWN} in place of {python}")
    runpy.run_path(str(_HERE / "layered_venv.py"))["main"](base, *arguments)


def _sync(base: str, project: Path, venv: Path, choices: list[str], quiet: list[str]) -> None:
    if not (venv / "pyvenv.cfg").exists():
        _create_venv(base, "", str(venv))
    frozen = ["--frozen"] if (project / "uv.lock").exists() else []
    with tempfile.NamedTemporaryFile(suffix=".txt") as pins:
        export = ("export", "--quiet", "--no-hashes", "--output-file", pins.name)
        _real_uv(base, *export, "--project", str(project), *frozen, *choices)
        lines = [line for line in Path(pins.name).read_text().splitlines() if "#" not in line]
        own = [word for line in lines if line.startswith("-e ") for word in line.split(" ", 1)]
        Path(pins.name).write_text("\n".join(line for line in lines if not line.startswith("-e ")))
        # With their dependencies, or the layer's pip would skip the pins that tpuctl lacks.
        _pip(venv, "install", *quiet, "--requirement", pins.name)
    if own:
        _pip(venv, "install", *quiet, "--no-deps", *own, folder=project)


def _pip(venv: Path, *arguments: str, folder: Path | None = None) -> None:
    confirmed = ["--yes"] * (arguments[:1] == ("uninstall",))
    python = str(venv.absolute() / "bin/python")
    if not Path(python).exists():
        sys.exit("error: No virtual environment found; run `uv venv` to create one")
    _call([python, "-P", "-m", "pip", *arguments, *confirmed], folder)


def _real_uv(base: str, *arguments: str) -> None:
    sys.path += base.split(os.pathsep)
    os.environ["UV_PYTHON_DOWNLOADS"] = "never"
    _call([__import__("uv").find_uv_bin(), *arguments])


def _call(command: list[str], folder: Path | None = None) -> None:
    if code := subprocess.call(command, cwd=folder):
        sys.exit(code)


def _say(note: str) -> None:
    sys.stdout.write(f"Simulation: {note}\n")
    sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
