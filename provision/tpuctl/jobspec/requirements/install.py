"""Parses one `pip install` or `uv sync`, with the requirements files and projects that it names."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tpuctl.config import input_limits
from tpuctl.config.text import decode_text
from tpuctl.errors import BadInput
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.requirements import python_version
from tpuctl.jobspec.requirements.lines import PATH_OPTIONS, logical_lines, pip_option
from tpuctl.jobspec.requirements.pyproject import Pyproject
from tpuctl.protocol.packages import normalized
from tpuctl.protocol.secrets.credentials import find_tokens

_INDEX_OPTIONS = ("find-links", "index-url", "extra-index-url")
_IGNORED = re.compile(
    r"quiet|verbose|upgrade|pre|(force-)?reinstall|no-cache(-dir)?|no-input|no-warn-.*|no-compile"
    r"|disable-pip-version-check|prefer-binary|no-build-isolation|require-hashes|compile-bytecode"
    r"|use-pep517|user|system|no-progress|no-config"
)
_IGNORED_WITH_VALUE = re.compile(
    r"retries|(default-)?timeout|progress-bar|root-user-action|upgrade-strategy|index-strategy"
    r"|(only|no)-binary|prerelease|link-mode|hash|trusted-host|config-settings"
)
_PYPROJECT = "pyproject.toml"
_OVERRIDES = ("override-dependencies", "exclude-dependencies")
_ARCHIVE = re.compile(r"\.(whl|zip|tar(\.\w+)?|tgz)$")
# Google's TensorFlow images keep wheels in the first. The others outlast a run.
_HOST_PATHS = ("/usr/share/", "/mnt/", "/home/tpuctl/", "~")


@dataclass
class Install:
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    """Index options, as lines of a requirements file."""
    no_deps: bool = False
    prereleases: bool = False
    local: list[str] = field(default_factory=list)
    """Shipped wheels, and projects whose dependencies only a build tells, by their paths here."""
    urls: list[str] = field(default_factory=list)
    """The names of those that are installed from a URL."""
    provided: list[str] = field(default_factory=list)
    """The names that no index has to supply."""
    build: list[str] = field(default_factory=list)
    """What building the local projects takes."""
    pythons: list[python_version.PythonRequirement] = field(default_factory=list)
    uv_project: Path | None = None
    """With `uv_options`, for `uv export`, where a uv.lock decides."""
    uv_options: list[str] = field(default_factory=list)
    locks_first: bool = False
    """It is a `uv sync` of a shipped project that has no uv.lock."""
    lock_digest: str = ""
    in_lock: list[str] = field(default_factory=list)
    """The requirements that the lock meets, unless it is out of date."""
    fully_parsed: bool = True
    """Every option is known, so if it cannot be resolved here, it fails on the hosts too."""
    errors: list[str] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        named = (re.match(r"[\w.-]*", line.strip()) for line in self.requirements)
        return {normalized(name[0]) for name in named if name} | set(self.provided)


@dataclass
class Reader:
    bundle: Bundle
    folders: Mapping[str, Path]
    install: Install = field(default_factory=Install)
    _followed: set[str] = field(default_factory=set)

    def pip(
        self, words: Sequence[str], place: str = "`setup`", folder_of_file: str = ""
    ) -> Install:
        """`words` follow `pip install`, or are a line of a requirements file."""
        self.install.no_deps |= "--no-deps" in words
        self.install.prereleases |= any(re.match(r"--pre(release|$)", word) for word in words)
        remaining = iter(words)
        for word in remaining:
            if not word.startswith("-"):
                self._requirement(word, place)
                continue
            name, value = pip_option(word)
            if name in (*PATH_OPTIONS, *_INDEX_OPTIONS):
                self._source(name, value or next(remaining, ""), place, folder_of_file)
            elif _IGNORED_WITH_VALUE.fullmatch(name):
                value = value or next(remaining, "")
            elif name == "no-index":
                self.install.sources.append(word)
            elif name and name != "no-deps" and not _IGNORED.fullmatch(name):
                # It may take a value, so the rest cannot be told from requirements.
                self.install.fully_parsed = False
                break
        return self.install

    def sync(self, words: Sequence[str]) -> Install:
        """`words` follow `uv sync`."""
        place, extras, remaining = ".", [], iter(words)
        for word in remaining:
            name, value = pip_option(word)
            if name in ("project", "python", "extra", "group", "no-group"):
                value = value or next(remaining, "")
                place = value if name == "project" else place
                extras += [value] * (name == "extra")
                self.install.uv_options += [f"--{name}={value}"] * name.endswith(("extra", "group"))
            elif name in ("all-extras", "all-groups", "no-dev", "no-default-groups"):
                self.install.uv_options.append(word)
            elif name not in ("", "active", "inexact", "frozen", "locked", "quiet", "no-config"):
                self.install.fully_parsed = False
        install, place = self.install, posixpath.normpath(place)
        fully_parsed, project = (
            install.fully_parsed,
            Pyproject.read(self._local_path(place) / _PYPROJECT),
        )
        self._project(place, extras, "`setup`")
        folders = (Path(place), *Path(place).parents)
        self._require_sources(project, extras, folders)
        locks = ((folder / "uv.lock").as_posix() for folder in folders)
        lock = next((name for name in locks if name in self.bundle.members), None)
        install.fully_parsed = fully_parsed and lock is not None
        install.locks_first = lock is None and bool(project.table)
        if lock:
            install.uv_project = self._local_path(place)
            install.lock_digest = self.bundle.digest_of([lock])
            # Overrides, here or at the top of a workspace, make a lock differ from what is listed.
            overrides = any(project.get("tool", "uv", key) for key in _OVERRIDES)
            if Path(lock).parent == Path(place) and not overrides and "--frozen" not in words:
                install.in_lock = install.requirements
        return install

    def _require_sources(
        self, project: Pyproject, extras: list[str], folders: Sequence[Path]
    ) -> None:
        """`folders` are the project's and those above it."""
        above = (Pyproject.read(self._local_path(each.as_posix()) / _PYPROJECT) for each in folders)
        in_workspace = any(each.get("tool", "uv", "workspace") is not None for each in above)
        for line in project.dependencies(extras) if project.get("project") else ():
            name = re.split(r"[^\w.-]", line.strip())[0]
            for source in project.sources(name):
                path = posixpath.normpath(folders[0] / str(source.get("path", ".")))
                missing = not (self._is_shipped(path) or path.startswith(_HOST_PATHS))
                if missing or (source.get("workspace") is True and not in_workspace):
                    self.install.errors.append(
                        f"{folders[0] / _PYPROJECT}: {name} is in "
                        f"{path if missing else 'a workspace'}"
                        ", which is not uploaded. Run tpuctl from a folder that contains both."
                    )

    def _source(self, option: str, value: str, place: str, folder_of_file: str) -> None:
        path = posixpath.normpath(posixpath.join(folder_of_file, value))
        if option == "editable":
            self._requirement(value, place)
        elif "$" in value:
            self.install.fully_parsed = False
        elif option in _INDEX_OPTIONS and "://" in value:
            self.install.sources.append(f"--{option} {value}")
        elif option == "find-links" and self._is_shipped(path):
            self.install.sources.append(f"--{option} {self._local_path(path).as_uri()}")
        elif option in _INDEX_OPTIONS or "://" in value or path.endswith((".toml", ".py", ".cfg")):
            self.install.fully_parsed = False
        elif path not in self.bundle.members:
            self._missing(value, place)
        elif option == "constraint":
            reader = Reader(self.bundle, self.folders, _followed=self._followed)
            reader._file(path)
            self.install.constraints += reader.install.requirements + reader.install.constraints
            self.install.fully_parsed &= reader.install.fully_parsed and not reader.install.provided
        else:
            self._file(path)

    def _file(self, name: str) -> None:
        if name in self._followed or self.bundle.members[name].link:
            self.install.fully_parsed &= name in self._followed
            return
        self._followed.add(name)
        input_limits.REQUIREMENTS.require(name, self.bundle.members[name].size)
        if len(self._followed) > input_limits.REQUIREMENTS_FILES:
            self.install.fully_parsed = False
            return
        try:
            text = decode_text(self.bundle.head(name, input_limits.REQUIREMENTS.size))
        except UnicodeError:
            self.install.errors.append(f"{name} is not UTF-8 text. Save it as UTF-8.")
            return
        for number, line in logical_lines(text):
            place = f"{name}, line {number}"
            if line.startswith("-"):
                self.pip(_split(line), place, posixpath.dirname(name))
            else:
                self._requirement(re.sub(r"\s+--[a-z].*", "", line), place)

    def _requirement(self, text: str, place: str) -> None:
        target, _, marker = text.partition(";")
        named = re.fullmatch(r"([\w.-]+)\s*(\[[^]]*\])?\s*@\s*(.*)", target.strip())
        where = named[3] if named else target.strip()
        if egg := re.search(r"#egg=([\w.-]+)|([\w.]+)-\d[^/]*\.whl(?:$|[#?])", where):
            self.install.provided.append(normalized(egg[1] or egg[2]))
        self.install.provided += [normalized(named[1])] if named else []
        if "$" in text or (marker.strip() and (named or "/" in where)):
            self.install.fully_parsed = False
        elif "://" in where and not where.startswith("file:"):
            self.install.urls.append(
                named[1] if named else re.split(r"[@#?]", where.rpartition("/")[2])[0]
            )
            self.install.fully_parsed &= bool(named or egg)
        elif named or re.search(r"/|^\.", where) or _ARCHIVE.search(where):
            self._path(re.sub(r"^file:(//)?", "", where) + ((named and named[2]) or ""), place)
        else:
            try:
                self.install.requirements.append(str(Requirement(text)))
            except InvalidRequirement:
                shown = "it" if find_tokens(text) else repr(text[:80])
                self.install.errors.append(f"{place}: {shown} is not a valid requirement.")

    def _path(self, given: str, place: str) -> None:
        path, _, extras = given.removesuffix("]").partition("[")
        name = posixpath.normpath(path)
        if not self._is_shipped(name):
            self._missing(path, place)
        elif name in self.bundle.members:
            self.install.local.append(self._local_path(name).as_uri())
            self.install.fully_parsed &= name.endswith(".whl")
        else:
            self._project(name, re.findall(r"[\w.-]+", extras), place)

    def _project(self, name: str, extras: list[str], place: str) -> None:
        folder = self._local_path(name)
        project = Pyproject.read(folder / _PYPROJECT)
        self.install.build += project.build_requirements
        self.install.provided += [normalized(project.name)] * bool(project.name)
        top = self.folders.get("", folder)
        wanted = python_version.of_project(folder, top if folder.is_relative_to(top) else folder)
        self.install.pythons += filter(None, [wanted])
        if self.install.no_deps:
            return
        if project.is_dynamic or project.get("tool", "uv", "sources"):
            self.install.local.append(f"{folder}[{','.join(extras)}]" if extras else str(folder))
            self.install.fully_parsed &= bool(project.name) and not project.is_dynamic
            return
        try:
            lines = project.dependencies(extras)
        except BadInput:
            # Poetry's own build backend can read what is refused for a script.
            lines, self.install.fully_parsed = [], False
        for line in lines:
            self._requirement(line, posixpath.normpath(f"{name}/pyproject.toml"))

    def _missing(self, path: str, place: str) -> None:
        if path.startswith(_HOST_PATHS) or re.search(r"[*?$]", path):
            self.install.fully_parsed = False
        else:
            self.install.errors.append(f"{place}: {path} is not among the job's uploaded files.")

    def _is_shipped(self, name: str) -> bool:
        members = self.bundle.members
        inside = name == "." or name in members or any(n.startswith(f"{name}/") for n in members)
        return inside and bool(self.folders)

    def _local_path(self, name: str) -> Path:
        first, _, rest = name.partition("/")
        if first in self.folders:
            return self.folders[first].resolve() / rest
        return self.folders.get("", Path()).resolve() / name


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()
