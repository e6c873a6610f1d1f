"""Computes the cache key of a job's `setup`, which runs again when anything it may read changes.

A program can read any shipped file and any variable, so by default they all count. Only a setup
made of commands that are known to read just what they name, such as pip's, counts less.
"""

import hashlib
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tpuctl.config import input_limits
from tpuctl.jobspec import shell_words
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.requirements.dependencies import is_bundled_setup, shipped_text
from tpuctl.jobspec.requirements.find import NO_GIT_VERSION
from tpuctl.jobspec.requirements.lines import PATH_OPTIONS, logical_lines, pip_option

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")
_SAME_ON_EVERY_RUN = ("HOME", "USER", "VIRTUAL_ENV", "PATH", "TPUCTL_WORKER_ID", "TPUCTL_SIZE")
_PER_RUN_VARIABLE = re.compile(r"TPUCTL_(?:RUN_ID|OUTPUT_DIR|CHECKPOINT_DIR|CHECKPOINT_URL)")
# What the known commands, and the compilers that pip may start, take from the environment.
_TOOL_VARIABLE = re.compile(
    r"(?:PIP|UV|GIT|SSL|CURL|WGET|APT|DEBIAN|CLOUDSDK|CMAKE|CARGO|RUST|LD|SETUPTOOLS)_.*"
    r"|(?i:.*_proxy)|(?:C|PYTHON|PKG_CONFIG_|LIBRARY_)?PATH|.*_CA_BUNDLE|(?:CUDA_|JAVA_)?HOME"
    r"|(?:C|CXX|CPP|LD|F|MAKE|RUST)FLAGS|CC|CXX|NETRC|BASH_ENV|(?:.*_)?BUILD_.*|FORCE_CUDA"
)
# Wildcards, and other paths to the working directory or to the folders beside it.
_INDIRECT_PATH = re.compile(
    r"[*?{]|(?:^|/)run(?:/(?:code|checkpoints|outputs)|/?$)|^\.\.|^~\+|file:"
)
_PREFIXES = ("sudo", "-E", "export", "DEBIAN_FRONTEND=noninteractive", NO_GIT_VERSION)
_PIP = re.compile(r"(?:python[\d.]* -m |uv )?pip[\d.]* (?:-\S+ )*(?:install|uninstall|list|check) ")
_READS_ITS_ARGUMENTS = re.compile(
    r"(?:echo|true|set|mkdir|apt|apt-get|git clone|wget|curl|tar|unzip|gsutil|gcloud storage) "
)

_CODE = (".py", ".ipynb", ".sh")
_PLAIN_BACKEND = re.compile(r"setuptools\.|hatchling\.|flit_core\.|poetry\.|pdm\.|uv_build")
_BUILD_HOOK = re.compile(
    r"ext[-_]modules|cmdclass|hooks|backend-path|(?m:^build\s*=)|poetry\.build"
)
_COPIED = re.compile(
    r"@\s*(?:file:|\{root|\.)|editable\s*=\s*false"
    r"""|^(?!.*editable\s*=\s*true).*\bpath\s*=\s*["'](?![^"']*\.(?:py|whl|md)["'])"""
)
_PLAIN_IMPORTS = {"setuptools", "distutils", "os", "sys", "re", "io", "pathlib", "codecs", "glob"}
_RUNS_CODE = re.compile(r"\b(?:exec|eval|system|popen|environ|getenv|__import__)\b")


def setup_key(setup: str, bundle: Bundle, variables: Mapping[str, str], run_id: str) -> str:
    """Hosts skip a setup with the same key as their last. For a secret, pass its version."""
    inputs = _Inputs(bundle, variables)
    try:
        inputs.shell(setup)
        inputs.tool_settings()
        facts: list[object] = [setup, bundle.digest_of(inputs.files), sorted(inputs.listed)]
        used = inputs.used
    except _MayReadAnything:
        facts, used = [setup, bundle.digest], set(variables)
        # What it puts in a run's own folders is gone by the next run.
        facts += [run_id] * any(map(_PER_RUN_VARIABLE.search, _with_named_files(setup, bundle)))
    facts.append(sorted((name, variables.get(name)) for name in used))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def is_plain_setup(setup: str, bundle: Bundle, variables: Mapping[str, str]) -> bool:
    """Whether it cannot see the run's saved files, and may start with its packages installed."""
    inputs = _Inputs(bundle, variables)
    try:
        inputs.shell(setup)
        inputs.tool_settings()
    except _MayReadAnything:
        return False
    # Removing tensorflow takes the files of a tensorflow-cpu that is there, and pip still lists it.
    return not inputs.uninstalls


def may_uninstall(setup: str, bundle: Bundle) -> bool:
    return any("uninstall" in text for text in _with_named_files(setup, bundle))


def _with_named_files(setup: str, bundle: Bundle) -> list[str]:
    named = {posixpath.normpath(word) for word in re.findall(r"[\w./-]+", setup)}
    return [setup, *(shipped_text(bundle, name) for name in named & bundle.members.keys())]


class _MayReadAnything(Exception):
    pass


def _require(known: object) -> None:
    if not known:
        raise _MayReadAnything


@dataclass
class _Inputs:
    bundle: Bundle
    variables: Mapping[str, str]
    files: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    """Files of which only the name counts."""
    used: set[str] = field(default_factory=set)
    uninstalls: bool = False
    _followed: set[str] = field(default_factory=set)

    def shell(self, script: str) -> None:
        for command in shell_words.commands(script):
            _require(command.plain)
            words = [part for word in command.words for part in self._expanded(word)]
            while words and words[0] in _PREFIXES:
                del words[0]
            line = " ".join(words) + " "
            if _PIP.match(line):
                self.uninstalls |= "uninstall" in words
                self._pip(words[1:], "")
            elif line.startswith("uv sync --active ") and "--no-editable" not in words:
                # Its members and other local sources can only be in the working directory.
                projects = (n for n in self.bundle.members if n.endswith("pyproject.toml"))
                for project in projects:
                    self._editable(posixpath.dirname(project) or ".")
            elif _READS_ITS_ARGUMENTS.match(line):
                for word in words[1:]:
                    self._add(word.rpartition("=")[2].lstrip("@"))
            elif words:
                self._script(words[1:] if words[0] in ("bash", "sh") else words)

    def tool_settings(self) -> None:
        for name in filter(_TOOL_VARIABLE.fullmatch, self.variables):
            self.used.add(name)
            _require(name not in ("PIP_EDITABLE", "PIP_REQUIREMENT", "BASH_ENV"))
            if name.startswith(("PIP_", "UV_")):
                for word in self.variables[name].split():
                    self._add(word)

    def text(self, name: str) -> str:
        return shipped_text(self.bundle, name)

    def _expanded(self, word: str) -> list[str]:
        def value(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            self.used.add(name)
            _require(name in self.variables or name in _SAME_ON_EVERY_RUN)
            return self.variables.get(name, "/" + name)

        (bare,) = shlex.split(word)
        expanded = _VARIABLE.sub(value, bare)
        _require("$" not in expanded)
        return [bare] if expanded == bare else expanded.split()

    def _script(self, words: Sequence[str]) -> None:
        name = posixpath.normpath(words[0]) if words else ""
        if is_bundled_setup(name, self.bundle):
            self.files.add(name)
            self._pip([part for word in words[1:] for part in ("-r", word)], "")
        else:
            _require(name.endswith(".sh") and name not in self._followed)
            self.shell(self._follow(name))

    def _pip(self, words: Sequence[str], beside: str) -> None:
        option = ""
        for word in words:
            # Short options can be joined, as in -qr, and pip has more than `pip_option` knows.
            _require(not re.fullmatch(r"-[a-zA-Z]+[rcef]", word))
            if word.startswith("-") and (parsed := pip_option(word))[0] in PATH_OPTIONS:
                option, word = parsed
                if not word:
                    continue
            path = re.sub(r"^(?:[\w.,\[\]-]*@)?file:(?://)?|\[[^\[\]]*\]$|#.*", "", word)
            if option in ("requirement", "constraint"):
                if "://" not in word:
                    self._requirements(posixpath.normpath(posixpath.join(beside, path)))
            elif option == "editable":
                self._editable(path)
            elif option:
                self._add(path)
                self._add(posixpath.join(beside, path))
            elif word.startswith("-"):
                # Other options can name a file too.
                if "=" in word and not word.startswith("--hash"):
                    self._add(word.rpartition("=")[2])
            elif "/" in path or path.startswith(".") or path in self.bundle.members:
                # Building a folder runs its code. A wheel is only unpacked.
                _require(not self._add(path) or path.endswith((".whl", ".tar.gz", ".zip")))
            option = ""

    def _requirements(self, name: str) -> None:
        if name in self._followed:
            return
        for _, line in logical_lines(self._follow(name)):
            for variable in re.findall(r"\$\{(\w+)\}", line):
                self.used.add(variable)
                _require("://" in line and "file:" not in line)
            words = re.findall(r"""'([^']*)'|"([^"]*)"|([^\s;]+)""", line)
            self._pip(["".join(word) for word in words], posixpath.dirname(name))

    def _editable(self, path: str) -> None:
        """An editable install uses the code in place, unless its build compiles or runs any."""
        inside = self._under(path)
        if not inside:
            return

        def text(name: str) -> str:
            return self.text(posixpath.normpath(posixpath.join(path, name)))

        project, program = text("pyproject.toml"), text("setup.py")
        backend = re.search(r"""build-backend\s*=\s*["']([^"']*)""", project)
        imports = set(re.findall(r"(?m)^[ \t]*(?:from|import)[ \t]+(\w*)", program))
        _require(not backend or _PLAIN_BACKEND.match(backend[1]))
        _require(not any(map(_BUILD_HOOK.search, (project, program, text("setup.cfg")))))
        _require(imports <= _PLAIN_IMPORTS and not _RUNS_CODE.search(program))
        _require(not text("pdm_build.py") and "../" not in project + program)
        # A dependency from a folder is installed as a copy, which must follow its code.
        _require(not any(_COPIED.search(line) for line in (project + program).splitlines()))
        for name in inside:
            last = posixpath.basename(name)
            affects_build = last == "setup.py" or "version" in last or last in program + project
            affects_build |= last == "__init__.py" and "__version__" in self.text(name)
            (self.listed if name.endswith(_CODE) and not affects_build else self.files).add(name)

    def _follow(self, name: str) -> str:
        member = self.bundle.members.get(name)
        _require(member and not member.link and member.size <= input_limits.REQUIREMENTS.size)
        _require(len(self._followed) < input_limits.REQUIREMENTS_FILES)
        self._followed.add(name)
        self.files.add(name)
        return self.text(name)

    def _add(self, path: str) -> list[str]:
        self.files.update(found := self._under(path))
        return found

    def _under(self, path: str) -> list[str]:
        """The shipped files at or below a path."""
        if not path or ("://" in path and "file:" not in path):
            return []
        _require(not _INDIRECT_PATH.search(path))
        name, members = posixpath.normpath(path), self.bundle.members
        found = [n for n in members if name in (".", n) or n.startswith(name + "/")]
        steps = name.split("/")
        above = ("/".join(steps[:length]) for length in range(1, len(steps)))
        _require(not any(members[n].link for n in (*found, *above) if n in members))
        return found
