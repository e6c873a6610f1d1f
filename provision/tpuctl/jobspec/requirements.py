"""Finds a project's requirements.txt or pyproject.toml, and says how to install from it."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpuctl import units
from tpuctl.config import input_limits
from tpuctl.config.settings import decode_text
from tpuctl.errors import BadInput

_GENERATED = ".tpuctl/from-pyproject.txt"
_PACKAGE_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_MENTION = re.compile(
    r"""(?:(-[rce]|--requirement|--constraint|--editable)[\s=]*|(?=\.))["']?([^"'\[;]+)"""
)


@dataclass(frozen=True)
class Requirements:
    file: Path
    setup: str
    text: str
    """As pip will read it."""
    generated: Mapping[str, bytes] = field(default_factory=dict)
    needs: tuple[Path, ...] = ()
    """Files that setup reads, which must be shipped whatever the ignore files say."""


def find(start: Path, root: Path, *, alone: bool = False) -> Requirements | None:
    """The nearest from `start` up to `root`. With `alone`, the rest of `root` is not shipped."""
    for folder in (start, *start.parents):
        if not folder.is_relative_to(root):
            break
        if (file := folder / "requirements.txt").is_file():
            return _of_list(file, root)
        file = folder / "pyproject.toml"
        if file.is_file() and (found := _of_project(file, root, alone)):
            return found
    return None


def _mentions(name: str, content: bytes) -> list[str]:
    """The local files and folders that a requirements file names, from the working folder."""
    found: list[str] = []
    for line in as_text(content).splitlines():
        if match := _MENTION.match(re.sub(r"(^|\s)#.*", "", line).strip()):
            flag, path = match[1], match[2].strip()
            if flag in ("-e", "--editable"):
                # Its code is used where it lies, so only its own description matters.
                found += (posixpath.join(path, file) for file in _PACKAGE_FILES)
            else:
                found.append(posixpath.join(posixpath.dirname(name), path) if flag else path)
    return [posixpath.normpath(path) for path in found]


def as_text(content: bytes) -> str:
    try:
        return decode_text(content)
    except UnicodeError:
        return content.decode(errors="replace")


def _of_list(file: Path, root: Path) -> Requirements:
    names, text = [file.relative_to(root).as_posix()], ""
    limit = input_limits.REQUIREMENTS.size
    for name in names:
        content = (
            input_limits.REQUIREMENTS.read(root / name) if name.endswith((".txt", ".in")) else b""
        )
        text += as_text(content) + "\n"
        inside = (other for other in _mentions(name, content) if not other.startswith(("..", "/")))
        names += [n for n in dict.fromkeys(inside) if n not in names and (root / n).is_file()]
        if len(names) > input_limits.REQUIREMENTS_FILES or len(text) > limit + len(names):
            raise BadInput(
                f"{file} names too much.",
                cause=f"The limit is {input_limits.REQUIREMENTS_FILES} files, and "
                f"{units.size(limit)} of requirements in all.",
                remedy="Merge them, or install them by the `setup` of a job file.",
            )
    setup = f"pip install -r {shlex.quote(names[0])}"
    return Requirements(file, setup, text, needs=tuple(root / name for name in names))


def _of_project(file: Path, root: Path, alone: bool) -> Requirements | None:
    try:
        table = input_limits.parse_toml(decode_text(input_limits.REQUIREMENTS.read(file)))
        lines = _dependencies(table)
        if not alone and _is_package(table, file.parent):
            lines.append(
                f"-e {shlex.quote(f'./{file.parent.relative_to(root)}'.removesuffix('/.'))}"
            )
    except (ValueError, TypeError, AttributeError) as error:
        raise BadInput(
            f"Cannot read the dependencies in {file}.",
            cause=f"{error}.",
            remedy="Fix it, or put a requirements.txt beside it, which is then used instead.",
        ) from error
    if not lines:
        return None
    # In a file, so that setup's text stays the same and the hosts keep their environment.
    text = "".join(f"{line}\n" for line in lines)
    return Requirements(file, f"pip install -r {_GENERATED}", text, {_GENERATED: text.encode()})


def _is_package(table: dict[str, Any], folder: Path) -> bool:
    """Many a pyproject.toml names a build system and has nothing that it could build."""
    project, tools = table.get("project", {}), table.get("tool", {})
    poetry = tools.get("poetry", {})
    if poetry.get("package-mode") is False or tools.get("uv", {}).get("package") is False:
        return False
    if "dependencies" in project.get("dynamic", ()) and not poetry:
        return True
    if not project and not poetry:
        return "build-system" in table and any((folder / n).is_file() for n in _PACKAGE_FILES[1:])
    name = re.sub(r"[-.]", "_", project.get("name") or poetry.get("name", "")).lower()
    packages = (*folder.glob("src/*/__init__.py"), folder / name / "__init__.py")
    return "build-system" in table and any(file.is_file() for file in packages)


def _dependencies(table: dict[str, Any]) -> list[str]:
    listed = table.get("project", {}).get("dependencies", [])
    if not isinstance(listed, list) or not all(isinstance(line, str) for line in listed):
        raise ValueError("`dependencies` is not a list of text")
    poetry = table.get("tool", {}).get("poetry", {}).get("dependencies", {})
    wanted = {name: want for name, want in poetry.items() if name != "python"}
    return listed or [line for name in wanted if (line := _from_poetry(name, wanted[name]))]


def _from_poetry(name: str, want: Any) -> str | None:
    want = {"version": want} if isinstance(want, str) else want
    if not isinstance(want, dict) or want.keys() - {"version", "extras", "optional", "markers"}:
        raise ValueError(f"Only Poetry can install {name} as it is described there")
    if want.get("optional"):
        return None
    extras = f"[{','.join(want['extras'])}]" if want.get("extras") else ""
    ranges = (_range(part.strip()) for part in want.get("version", "*").split(","))
    markers = f"; {want['markers']}" if want.get("markers") else ""
    return f"{name}{extras}{','.join(filter(None, ranges))}{markers}"


def _range(text: str) -> str:
    if not (match := re.fullmatch(r"([\^~])\s*((\d+(?:\.\d+)*).*)", text)):
        return "" if text == "*" else f"=={text}" if text[:1].isdigit() else text
    numbers = [int(number) for number in match[3].split(".")]
    last = len(numbers) - 1
    # ^ fixes the first number that is not zero, and ~ the first two.
    first = next((place for place, number in enumerate(numbers) if number), last)
    fixed = first if match[1] == "^" else min(1, last)
    return f">={match[2]},<{'.'.join(map(str, [*numbers[:fixed], numbers[fixed] + 1]))}"
