"""Runs uv on this machine to resolve what the hosts would install."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast
from urllib.parse import unquote

from packaging.requirements import Requirement
from uv import find_uv_bin

from tpuctl.jobspec.requirements.install import Install
from tpuctl.protocol.packages import for_uv, has_libtpu, normalized, tpu_extra
from tpuctl.runs.packages.resolution import (
    Download,
    Inconclusive,
    Resolved,
    Unsatisfiable,
    host_markers,
    select,
)

_MAX_SOURCE_ONLY = 20
_DEFAULT_INDEX = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
# If the index denied access, it is not known whether the package exists.
_INDEX_REFUSED = re.compile(r"\b40[13]\b|network was disabled|URL dependenc")


@dataclass(frozen=True)
class Uv:
    environment: Mapping[str, str]
    glibc: int
    """The minor version of the hosts' C library."""
    deadline: float
    """By `time.monotonic`."""
    user_config: bool = False
    """Whether this machine's uv.toml counts."""
    may_build: bool = False
    """Whether source-only packages may run their build scripts here, to name what they need."""

    def resolve(self, install: Install, python: str) -> Resolved:
        if install.uv_project:
            return self._locked(install, python)
        excluded = [] if self.may_build and install.local else [*install.provided]
        unbuilt: list[str] = []
        for _ in range(_MAX_SOURCE_ONLY):
            try:
                found = select(
                    self._compile(install, unbuilt, excluded, python), python, self.glibc
                )
            except Unsatisfiable as error:
                # The hosts will build those. Here they are resolved without dependencies.
                if not (error.source_only or error.wheels_only):
                    raise
                unbuilt += error.source_only
                excluded += error.wheels_only
            else:
                return replace(found, unbuilt=(*unbuilt, *install.local * (not self.may_build)))
        raise Inconclusive("too many packages have no wheel")

    def libtpu(self, versions: Mapping[str, str], drivers: Sequence[str], python: str) -> Resolved:
        """What the hosts would add to these packages, so that they can use the TPU."""
        extra = tpu_extra(versions, drivers)
        if extra is None or has_libtpu(versions):
            return Resolved({}, (), ())
        links = [f"--find-links {link}" for link in extra.find_links]
        return self.resolve(Install([extra.requirement], sources=links), python)

    def interpreter(self, python: str) -> Download | None:
        """The build that the hosts' uv would download, if there is one."""
        request = f"cpython-{python}-linux-x86_64-gnu"
        listing = ("list", request, "--only-downloads", "--all-platforms", "--all-arches")
        # Away from the current folder, whose uv.toml may be untrusted.
        directory = ("--directory", Path(sys.executable).anchor)
        found = json.loads(self._call("python", *listing, *directory, "--output-format", "json"))
        if not found:
            return None
        place = "/".join(found[0]["url"].split("/")[-2:])
        mirror = self.environment.get("UV_PYTHON_INSTALL_MIRROR", "").rstrip("/")
        return Download(unquote(place), f"{mirror}/{place}" if mirror else found[0]["url"])

    def _locked(self, install: Install, python: str) -> Resolved:
        export = ("export", "--frozen", "--no-config", "--no-emit-workspace", *install.uv_options)
        found = select(self._run(*export, "--project", str(install.uv_project)), python, self.glibc)
        host = cast(dict[str, str], host_markers(python))
        for wanted in map(Requirement, install.in_lock):
            version = found.versions.get(normalized(wanted.name))
            applies = not wanted.marker or wanted.marker.evaluate(host)
            if applies and not (version and wanted.specifier.contains(version, prereleases=True)):
                raise Inconclusive(
                    f"uv.lock is out of date, and does not have {wanted}. Run `uv lock`"
                )
        return found

    def _compile(
        self, install: Install, unbuilt: list[str], excluded: list[str], python: str
    ) -> str:
        lines = [*install.sources, *install.requirements, *install.local * self.may_build]
        # uv would fill in this machine's variables, and send them to whichever index is named.
        if any(re.search(r"\$\{|[\r\n]", line) for line in (*lines, *install.constraints)):
            raise Inconclusive("a requirement contains a variable or a line break")
        # Told that a package needs nothing, uv checks its version and Python without a build.
        metadata = ", ".join(f'{{name = "{name}"}}' for name in dict.fromkeys(unbuilt))
        files = {"requirements": lines, "constraints": install.constraints, "excludes": excluded}
        files["uv.toml"] = [f"dependency-metadata = [{metadata}]"]
        uv = self
        if any(line.startswith("--index-url") for line in install.sources):
            # pip puts an option before a variable, and uv a variable before a file.
            others = {k: v for k, v in self.environment.items() if k not in _DEFAULT_INDEX}
            uv = replace(self, environment=others)
        with tempfile.TemporaryDirectory() as scratch:
            for name, listed in files.items():
                Path(scratch, name).write_text("".join(f"{line}\n" for line in listed))
            return uv._run(
                *("pip", "compile", "requirements", "--directory", scratch),
                *("--constraints", "constraints", "--excludes", "excludes"),
                *["--config-file", str(Path(scratch, "uv.toml"))] * (not self.user_config),
                *("--python-version", host_markers(python)["python_full_version"]),
                *("--python-platform", f"x86_64-manylinux_2_{self.glibc}"),
                *("--index-strategy", "unsafe-best-match"),
                *["--no-deps"] * install.no_deps,
                *["--only-binary", ":all:"] * (not self.may_build),
                *(f"--no-binary={name}" for name in unbuilt),
                *["--prerelease", "allow"] * install.prereleases,
            )

    def _run(self, *words: str) -> str:
        interpreter = () if words[0] == "export" else ("--python", sys.executable)
        return self._call(*words, *interpreter, "--format", "pylock.toml", "--no-header")

    def _call(self, *words: str) -> str:
        settings = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1", "NO_COLOR": "1"}
        network = {"UV_HTTP_RETRIES": "1", "UV_HTTP_CONNECT_TIMEOUT": "4", "UV_SYSTEM_CERTS": "1"}
        try:
            done = subprocess.run(
                [find_uv_bin(), "--quiet", *words],
                env={**network, **for_uv(self.environment), **settings},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                timeout=max(1.0, self.deadline - time.monotonic()),
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Inconclusive("the package index timed out") from None
        if done.returncode == 0:
            return done.stdout
        stderr = done.stderr.strip()
        if "No solution found" in stderr and not _INDEX_REFUSED.search(stderr):
            reason = stderr.partition("cause:")[2].partition("hint:")[0]
            raise Unsatisfiable(" ".join(reason.replace(".99)", ")").split()), stderr)
        raise Inconclusive(" ".join(re.sub(r"\b(error|cause|hint):", "", stderr).split())[-300:])
