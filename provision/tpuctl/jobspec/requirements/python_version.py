"""Which versions of Python a project asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tpuctl.config import input_limits
from tpuctl.config.text import decode_text
from tpuctl.errors import BadInput
from tpuctl.jobspec.requirements.pyproject import Pyproject

# In the order of choice, after the image's own. The frameworks' wheels come late for the newest.
_PREFERRED = ("3.12", "3.11", "3.13", "3.10")
_ON_REQUEST = ("3.14", "3.9", "3.8")
_VERSION = re.compile(r"(?i)(?:c?python[-@ ]?|==\s*)?(\d(?:\.\d+){0,2})(?:\.[*x]|[-/].*)?")
# Not one that setup.py works out, nor one in a comment.
_PYTHON_REQUIRES = re.compile(
    r"""(?m)^[^#\n]*?python_requires\s*=\s*["']?((?:[<>=~!]=? *\d[\d.*]*(?:, *)?)+)"""
    r"""(?:["'](?!\s*[+%.])|[ \t]*(?:#|\r?$))"""
)


@dataclass(frozen=True)
class PythonRequirement:
    text: str
    """A version, such as "3.12" or "3.12.4", or a range, such as ">=3.11"."""
    source: str

    @property
    def version(self) -> str:
        match = _VERSION.fullmatch(self.text.strip())
        return match[1] if match else ""

    def allows(self, version: str) -> bool:
        if self.version:
            shorter, longer = sorted((f"{version}.", f"{self.version}."), key=len)
            return longer.startswith(shorter)
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            # uv installs the last patch release of a version.
            return SpecifierSet(self.text).contains(".".join([*version.split("."), "99"][:3]))
        except InvalidSpecifier:
            raise BadInput(
                "Cannot tell which Python the job needs.",
                cause=f"{self.source} asks for {self.text!r}.",
                remedy="Give a version, such as 3.12, or a range, such as >=3.11.",
            ) from None


def declared(start: Path, root: Path) -> list[PythonRequirement]:
    """By the nearest .python-version and the nearest project, from `start` up to `root`."""
    folders = [folder for folder in (start, *start.parents) if folder.is_relative_to(root)]
    pins = (_pinned(folder / ".python-version", root) for folder in folders)
    projects = (of_project(folder, root) for folder in folders)
    return [wanted for each in (pins, projects) if (wanted := next(filter(None, each), None))]


def of_project(folder: Path, root: Path) -> PythonRequirement | None:
    try:
        project = Pyproject.read(folder / "pyproject.toml")
    except BadInput:
        # The error is reported only if the job installs from this file.
        return None
    if project.python:
        return PythonRequirement(
            _valid_range(project.python), project.file.relative_to(root).as_posix()
        )
    for file in (folder / "setup.cfg", folder / "setup.py"):
        if found := _PYTHON_REQUIRES.search(_text(file)):
            return PythonRequirement(_valid_range(found[1]), file.relative_to(root).as_posix())
    return None


def candidates(wanted: Sequence[PythonRequirement], image: str) -> list[str]:
    """The versions that meet every requirement, best first."""
    exact = [each.version for each in wanted if each.version.count(".") == 2]
    known = (*_PREFERRED, *_ON_REQUEST)

    def matching(versions: Sequence[str]) -> list[str]:
        supported = (v for v in dict.fromkeys(versions) if ".".join(v.split(".")[:2]) in known)
        return [version for version in supported if all(each.allows(version) for each in wanted)]

    # A range may end within a version, as <=3.10.14 does.
    ends = [end for each in wanted for end in re.findall(r"<= *(3\.\d+\.\d+)", each.text)]
    for versions in [exact] if exact else [(image, *_PREFERRED), _ON_REQUEST, ends]:
        if found := matching(versions):
            return found
    asked = ", and ".join(f"{each.source} asks for {each.text}" for each in wanted)
    raise BadInput(
        "No Python version meets the job's requirements.",
        cause=f"{asked}. Hosts support 3.8 to 3.14.",
        remedy="Change that, or set `python:` in a job file, which is used instead.",
    )


def _valid_range(text: str) -> str:
    """Older projects write >=3.6.*, which is no longer a valid range."""
    return re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", text)


def _pinned(file: Path, root: Path) -> PythonRequirement | None:
    """pyenv also takes the name of an environment here, which is ignored."""
    lines = (line.partition("#")[0].strip() for line in _text(file).splitlines())
    wanted = PythonRequirement(next(filter(None, lines), ""), file.relative_to(root).as_posix())
    return wanted if wanted.version or wanted.text.startswith(("<", ">", "~=")) else None


def _text(file: Path) -> str:
    content = input_limits.REQUIREMENTS.read(file) if file.is_file() else b""
    return decode_text(content, errors="replace")
