"""Reads pyproject.toml, including Poetry's tables, and a script's inline metadata (PEP 723)."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpuctl.config import input_limits
from tpuctl.config.text import decode_text
from tpuctl.errors import BadInput
from tpuctl.protocol.packages import normalized

_INLINE = re.compile(r"(?m)^# /// script[ \t]*\n((?:#(?: .*)?\n)+?)# ///[ \t]*$")
_INLINE_BYTES = 100_000


@dataclass(frozen=True)
class Pyproject:
    file: Path
    table: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> "Pyproject":
        """A missing file reads as an empty one."""
        return cls._of(file, input_limits.REQUIREMENTS.read(file) if file.is_file() else b"")

    @classmethod
    def inline(cls, script: Path) -> "Pyproject | None":
        with script.open("rb") as content:
            text = decode_text(content.read(_INLINE_BYTES), errors="replace")
        if not (block := _INLINE.search(text)):
            return None
        table = cls._of(script, re.sub(r"(?m)^# ?", "", block[1]).encode()).table
        return cls(script, {"project": table})

    @classmethod
    def _of(cls, file: Path, content: bytes) -> "Pyproject":
        try:
            return cls(file, input_limits.parse_toml(decode_text(content)))
        except ValueError as error:
            raise _unreadable(file, f"{error}.") from error

    def get(self, *keys: str) -> Any:
        value: Any = self.table
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def name(self) -> str:
        return str(self.get("project", "name") or self.get("tool", "poetry", "name") or "")

    @property
    def python(self) -> str:
        """Such as ">=3.11", or nothing."""
        poetry = self.get("tool", "poetry", "dependencies", "python")
        of_poetry = _ranges(poetry) if isinstance(poetry, str) and "|" not in poetry else ""
        return str(self.get("project", "requires-python") or of_poetry)

    @property
    def is_dynamic(self) -> bool:
        """Its dependencies are known only after a build."""
        if self.get("tool", "poetry"):
            return False
        return not self.get("project") or "dependencies" in self._list("project", "dynamic")

    @property
    def build_requirements(self) -> list[str]:
        return self._list("build-system", "requires") or ["setuptools"]

    @property
    def src_packages(self) -> set[str]:
        return {file.parent.name for file in self.file.parent.glob("src/*/*.py")}

    @property
    def is_package(self) -> bool:
        """Whether it can be built. Many projects name a build system but have no package."""
        folder = self.file.parent
        if False in (self.get("tool", "poetry", "package-mode"), self.get("tool", "uv", "package")):
            return False
        if self.is_dynamic:
            legacy = any((folder / name).is_file() for name in ("setup.py", "setup.cfg"))
            builds = legacy and bool(self.get("build-system"))
            return bool(self.get("project")) or builds or self.has_src_layout
        flat = folder / re.sub(r"[-.]", "_", self.name).lower() / "__init__.py"
        return self.has_src_layout or (bool(self.get("build-system")) and flat.is_file())

    @property
    def has_src_layout(self) -> bool:
        """Its packages are under src/, so they can be imported only once installed."""
        folder = self.file.parent
        # A [project] with no version only lists dependencies, and could not be built.
        versioned = self.get("project", "version") or self.get("project", "dynamic")
        builds = versioned or self.get("build-system")
        described = bool(self.name and builds) or (folder / "setup.py").is_file()
        inside = any(folder.glob("src/*/__init__.py")) or bool(
            self.get("build-system") and self.src_packages
        )
        return described and inside and not (folder / "src/__init__.py").exists()

    @property
    def has_tpu_extra(self) -> bool:
        return self.get("project", "optional-dependencies", "tpu") is not None

    def sources(self, name: str) -> list[dict[str, Any]]:
        """Where `[tool.uv.sources]` has a dependency come from."""
        table = self.get("tool", "uv", "sources")
        named = table.items() if isinstance(table, dict) else ()
        given: Any = next((each for key, each in named if normalized(key) == normalized(name)), [])
        return [s for s in (given if isinstance(given, list) else [given]) if isinstance(s, dict)]

    def dependencies(self, extras: Iterable[str] = ()) -> list[str]:
        lines, wanted = self._list("project", "dependencies"), list(extras)
        own = re.compile(rf"(?i){re.sub(r'[^A-Za-z0-9]+', '[-_.]+', self.name)}\s*\[(.*)\]\s*")
        for extra in wanted:
            for line in self._list("project", "optional-dependencies", extra):
                # An extra may be made of the project's other ones.
                if match := own.fullmatch(line):
                    wanted += [e for e in re.findall(r"[\w.-]+", match[1]) if e not in wanted]
                else:
                    lines.append(line)
        poetry = self.get("tool", "poetry", "dependencies")
        if lines or not isinstance(poetry, dict):
            return lines
        chosen = {
            normalized(name)
            for extra in wanted
            for name in self._list("tool", "poetry", "extras", extra)
        }
        found = (
            self._from_poetry(name, poetry[name], chosen) for name in poetry if name != "python"
        )
        return [line for line in found if line]

    def _list(self, *keys: str) -> list[str]:
        listed = self.get(*keys) or []
        if not isinstance(listed, list) or not all(isinstance(line, str) for line in listed):
            raise _unreadable(self.file, f"`{keys[-1]}` is not a list of strings.")
        return list(listed)

    def _from_poetry(self, name: str, want: Any, chosen: set[str]) -> str | None:
        want = {"version": want} if isinstance(want, str) else want
        known = {"version", "extras", "optional", "markers"}
        if not isinstance(want, dict) or want.keys() - known:
            cause = f"Only Poetry can install {name} as it is described there."
            raise _unreadable(self.file, cause)
        if want.get("optional") and normalized(name) not in chosen:
            return None
        extras = f"[{','.join(map(str, want['extras']))}]" if want.get("extras") else ""
        markers = f"; {want['markers']}" if want.get("markers") else ""
        return f"{name}{extras}{_ranges(str(want.get('version', '*')))}{markers}"


def _unreadable(file: Path, cause: str) -> BadInput:
    return BadInput(
        f"Cannot read the dependencies in {file}.",
        cause=cause,
        remedy="Fix it, or put a requirements.txt beside it, which is then used instead.",
    )


def _ranges(text: str) -> str:
    # Poetry separates them by a comma or by a space.
    parts = re.split(r",|(?<=[\w*])\s+(?=[<>=!^~])", text)
    return ",".join(filter(None, (_range(part.strip()) for part in parts)))


def _range(text: str) -> str:
    if not (match := re.fullmatch(r"([\^~])\s*((\d+(?:\.\d+)*).*)", text)):
        return "" if text == "*" else f"=={text}" if text[:1].isdigit() else text
    numbers = [int(number) for number in match[3].split(".")]
    last = len(numbers) - 1
    # ^ fixes the first number that is not zero, and ~ the first two.
    first = next((place for place, number in enumerate(numbers) if number), last)
    fixed = first if match[1] == "^" else min(1, last)
    return f">={match[2]},<{'.'.join(map(str, [*numbers[:fixed], numbers[fixed] + 1]))}"
