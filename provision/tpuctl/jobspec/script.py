"""What a script, a notebook or a bare command ships, installs and runs, with no job file."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpuctl.assets import TEMPLATES
from tpuctl.config import input_limits
from tpuctl.jobspec import portability
from tpuctl.jobspec.bundle.ignore import is_shipped
from tpuctl.jobspec.requirements import find, python_version
from tpuctl.jobspec.requirements.pyproject import Pyproject
from tpuctl.jobspec.source import Source, read_notebook

_RUNNER = ".tpuctl/notebook_runner.py"
_INTERPRETERS = {".py": "python", ".sh": "bash", ".bash": "bash", ".ipynb": f"python {_RUNNER}"}
_PROJECT_MARKS = ("requirements.txt", "pyproject.toml", "setup.py")
# A fixed list, since an import's name on PyPI may belong to anyone.
_WELL_KNOWN = {
    **{name: name for name in ("flax", "optax", "keras", "numpy", "scipy", "pandas")},
    **{name: name for name in ("matplotlib", "tqdm", "einops")},
    "jax": "jax[tpu]",
    "orbax": "orbax-checkpoint",
    "sklearn": "scikit-learn",
    "PIL": "pillow",
    "yaml": "pyyaml",
    "absl": "absl-py",
    "torch": "torch",
}
# They work only in one version, and torch has later ones.
_TORCH_XLA = {"torch": "torch==2.9.0", "torch_xla": "torch_xla[tpu]==2.9.0"}


@dataclass
class Launch:
    command: str
    folders: dict[str, Path] = field(default_factory=dict)
    setup: str = ""
    pythons: list[python_version.Wanted] = field(default_factory=list)
    source: Source | None = None
    extra_files: dict[str, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def is_script(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() in _INTERPRETERS or os.access(path, os.X_OK))


def holds_home(folder: Path) -> bool:
    """A home folder holds keys and everything else; nobody means to ship it."""
    return Path.home().resolve().is_relative_to(folder.resolve())


def of_script(script: Path, here: Path) -> Launch:
    script, here = script.parent.resolve() / script.name, here.resolve()
    root = _root(script, here)
    if not script.resolve().is_relative_to(root):
        return of_script(script.resolve(), here)
    name, kind = script.relative_to(root).as_posix(), script.suffix.lower()
    word = shlex.quote(name if kind in _INTERPRETERS and name[0] != "-" else f"./{name}")
    launch = Launch(f'{_INTERPRETERS.get(kind, "")} {word} "$@"'.lstrip(), {"": root})
    if is_catch_all(root):
        launch.folders = {}
        launch.warnings.append(f"Of {root}, only {name} and its requirements are shipped.")
    _prepare(launch, script, root)
    if kind == ".ipynb":
        # Its old outputs can be most of its size, and must not pass for this run's.
        launch.extra_files[name] = _cleared(script)
        for file in ("notebook_runner.py", "notebook_shell.py"):
            launch.extra_files[f".tpuctl/{file}"] = (TEMPLATES / file).read_bytes()
        launch.setup = f"{launch.setup}\nuv pip install --quiet nbclient ipykernel".lstrip()
    else:
        _ship_anyway(launch, [script], root)
    launch.setup = find.for_our_uv(launch.setup, script.parent, root)
    return launch


def of_command(words: Sequence[str], here: Path) -> Launch:
    if is_catch_all(here.resolve()):
        what = "your home folder or above" if holds_home(here) else "a folder for all sorts"
        warning = f"This is {what}, so no file is shipped."
        return Launch('"$@"', warnings=[warning])
    launch, root = Launch('"$@"', {"": here}), here.resolve()
    if re.fullmatch(r"python3?", words[0]):
        first = next((word for word in words[1:] if not word.startswith("-")), "")
        module = first.replace(".", "/")
        names = [f"{module}.py", f"src/{module}.py"] if "-m" in words[1:3] else [first]
        scripts = ((root / name).resolve() for name in names if re.fullmatch(r".{1,200}\.py", name))
        script = next((each for each in scripts if each.is_file() and root in each.parents), None)
        _prepare(launch, script, root)
        launch.setup = find.for_our_uv(launch.setup, script.parent if script else root, root)
        return launch
    launch.pythons = python_version.declared(root, root)
    found = [name for name in _PROJECT_MARKS[:2] if (root / name).is_file()]
    if found and words[0] != "uv":
        launch.warnings.append(
            f"{found[0]} is not installed for this command. It is for a script, and for a "
            "command that starts with `python`; a job.yaml can have any `setup`."
        )
    return launch


def implied_by(run: str, root: Path) -> Launch:
    """The set-up for a job file that has none, if its script could not do without."""
    line = re.search(r"(?m)^[ \t]*(python3? [^\n;&|<>]+)", run)
    if line and "install" not in run and any((root / n).is_file() for n in _PROJECT_MARKS):
        launch = of_command(line[1].split(), root)
        source = launch.source or Source()
        lacks = source.imports - sys.stdlib_module_names or source.own_packages
        if lacks and not source.has(r"\bpip3?\W+install\b"):
            return launch
    return Launch(run)


def _root(script: Path, here: Path) -> Path:
    """The current folder if the script is part of its project; else the script's own."""
    if here not in script.parents or is_catch_all(here):
        return script.parent
    repository = _repository(script.parent)
    if repository:
        return here if here.is_relative_to(repository) else script.parent
    return here if any((here / name).is_file() for name in _PROJECT_MARKS) else script.parent


def _repository(folder: Path) -> Path | None:
    # One that holds the home folder is for dotfiles, and is no project.
    above = (each for each in (folder, *folder.parents) if not holds_home(each))
    return next((each for each in above if (each / ".git").exists()), None)


def is_catch_all(folder: Path) -> bool:
    others = (Path.home() / name for name in ("Desktop", "Documents", "Downloads"))
    return holds_home(folder) or any(folder == each.resolve() for each in (*others, Path("/tmp")))


def _prepare(launch: Launch, script: Path | None, root: Path) -> None:
    launch.source = source = Source.of(script, root) if script else Source()
    launch.warnings += portability.warnings(source)
    start, alone = script.parent if script else root, not launch.folders
    # A .python-version in a home folder is a default for everything, and says nothing of this.
    launch.pythons = [] if alone else python_version.declared(start, root)
    if script and script.suffix == ".py" and (inline := Pyproject.inline(script)):
        if inline.python:
            launch.pythons = [python_version.Wanted(inline.python, script.name)]
        found = find.of_project(inline, root, alone=True)
    else:
        found = find.find(start, root, source.own_packages, alone=alone)
    if found:
        launch.setup = found.setup
        launch.extra_files |= found.generated
        _ship_anyway(launch, found.needs, root)
        return
    top = _repository(root)
    if top and (above := next(filter(Path.is_file, (top / n for n in _PROJECT_MARKS[:2])), None)):
        launch.warnings += [f"{above} is not used. To use it, run tpuctl in {top}."] * (top != root)
    if not alone and (root / "setup.py").is_file():
        launch.warnings.append(
            "What setup.py requires is not installed. For that, put `-e .` in a requirements.txt."
        )
    _guess(launch, source)


def _guess(launch: Launch, source: Source) -> None:
    """The hosts' image has none of what Colab comes with."""
    if source.framework == "tensorflow":
        # Its hosts install the runtime's own version, and anything newer could displace that.
        return
    wanted = source.imports & {*_WELL_KNOWN, "torch_xla", "tensorflow"}
    missing = {n for n in wanted if not source.has(rf"\bpip3?\s+install\b.*\s\W?{n}\b")}
    known = dict(_WELL_KNOWN)
    if "jax" in source.imports:
        known["tensorflow"] = "tensorflow-cpu"
    elif "torch_xla" in missing:
        known |= _TORCH_XLA
        missing.add("torch")
    elif unfit := sorted(missing & {"torch", "tensorflow"}) * (source.framework != "torch"):
        launch.warnings.append(
            f"The code imports {unfit[0]}, and nothing in it uses the TPU. "
            f"`tpuctl init {unfit[0]}` writes a job that does."
        )
    packages = sorted(known[name] for name in missing & known.keys())
    if packages:
        launch.setup = f"uv pip install --quiet {shlex.join(packages)}"
        launch.warnings.append(
            f"There is no requirements.txt, so the hosts install {', '.join(packages)}."
        )


def _ship_anyway(launch: Launch, files: Sequence[Path], root: Path) -> None:
    for file in files:
        if not (launch.folders and is_shipped(file, root)):
            launch.extra_files[file.relative_to(root).as_posix()] = input_limits.CODE.read(file)


def _cleared(file: Path) -> bytes:
    notebook = read_notebook(file)
    for part in (notebook, *notebook["cells"]):
        if not isinstance(part.get("metadata"), dict):
            part["metadata"] = {}
        if part.get("cell_type") == "code":
            part.update(outputs=[], execution_count=None)
    notebook["metadata"].pop("widgets", None)
    minor = notebook.get("nbformat_minor")
    notebook.update(nbformat=4, nbformat_minor=minor if isinstance(minor, int) else 4)
    return json.dumps(notebook, sort_keys=True).encode()
