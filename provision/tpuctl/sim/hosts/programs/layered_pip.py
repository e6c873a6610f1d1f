"""`pip` on a host. It passes to the real pip only the packages that tpuctl does not have."""

import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import re
import runpy
import shlex
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

_SHORT_OPTION = re.compile(r"-([qvUI]*)([rcefitC])(.*)")
_TAKE_A_VALUE = {
    *("-r", "-c", "-e", "-f", "-i", "-t", "-C", "--requirement", "--constraint", "--editable"),
    *("--find-links", "--index-url", "--extra-index-url", "--target", "--prefix", "--root"),
    *("--src", "--only-binary", "--no-binary", "--platform", "--python-version", "--abi"),
    *("--implementation", "--upgrade-strategy", "--config-settings", "--global-option"),
    *("--progress-bar", "--root-user-action", "--report", "--group", "--build-constraint"),
    *("--python", "--log", "--proxy", "--retries", "--resume-retries", "--timeout", "--cert"),
    *("--client-cert", "--trusted-host", "--cache-dir", "--exists-action", "--use-feature"),
    *("--use-deprecated", "--keyring-provider", "--default-timeout"),
}
_INSTALL_ELSEWHERE = {"-t", "--target", "--prefix", "--root", "--python"}
_NEED_THE_REAL_PIP = {"-e", "--editable", "--group", "-h", "--help"}
_NAMED = re.compile(
    r"(?P<name>[A-Za-z0-9][\w.-]*)\s*(?:\[(?P<extras>[^]]*)\])?\s*"
    r"(?P<versions>[(<>=!~][^;]*?)?\s*(?:;(?P<marker>.*?))?(?:\s+--hash[= ].*)?"
)
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
_LIBTPU = re.compile(r"(?i)libtpu([-_.]nightly)?($|[\s\[(<>=!~;@])|(.*/)?libtpu[-_][^/]*\.whl$")
_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-tpu")
"""One import name, and which of them tpuctl has depends on the platform."""
_TRAIN_EXTRA = {"jax", "keras", "tensorflow", "tensorflow-cpu", "matplotlib"}
_SKIPPED = "skipped pins that tpuctl's own environment does not have"
_NAMES_WHEN_QUIET = 4

Option = tuple[str, str | None]


def main(base: list[str]) -> None:
    has_pip = _load_real_pip(base)
    options, words = _split(sys.argv[1:])
    if words[:1] != ["install"]:
        _run_real_pip(sys.argv[1:], has_pip)
        return
    flags = {flag for flag, _ in options}
    requirements = _RequirementFilter(
        [] if flags & _INSTALL_ELSEWHERE else base, no_deps="--no-deps" in flags, markers=has_pip
    )
    with tempfile.TemporaryDirectory(prefix="pip-") as scratch:
        arguments = ["install", *filter(None, map(requirements.filter, words[1:]))]
        for index, (flag, value) in enumerate(options):
            if flag in ("-r", "--requirement") and value and Path(value).is_file():
                rest = Path(scratch, f"{index}-{Path(value).name}")
                rest.write_text("\n".join(requirements.filter_file(Path(value))), encoding="utf-8")
                value = str(rest)
            elif flag in ("-r", "--requirement", *_NEED_THE_REAL_PIP):
                requirements.remaining += 1
            arguments += [flag] if value is None else [flag, value]
        requirements.report(quiet=bool(flags & {"-q", "--quiet"}))
        if requirements.remaining or not (words[1:] or flags & {"-r", "--requirement"}):
            # Loading libtpu probes the metadata address, so it may not come as a dependency either.
            ban = Path(scratch, "no-libtpu-in-simulation.txt")
            ban.write_text("libtpu<0\nlibtpu-nightly<0\n")
            _run_real_pip(
                [*arguments, "--constraint", str(ban), "--ignore-requires-python"], has_pip
            )


def _split(arguments: list[str]) -> tuple[list[Option], list[str]]:
    options: list[Option] = []
    words = []
    remaining = iter(arguments)
    for argument in remaining:
        if short := _SHORT_OPTION.fullmatch(argument):
            options += [(f"-{letter}", None) for letter in short[1]]
            options.append((f"-{short[2]}", short[3] or next(remaining, None)))
        elif argument.startswith("--") and "=" in argument:
            flag, _, value = argument.partition("=")
            options.append((flag, value))
        elif argument.startswith("-"):
            options.append((argument, next(remaining, None) if argument in _TAKE_A_VALUE else None))
        else:
            words.append(argument)
    return options, words


class _RequirementFilter:
    """Removes the requirements that need no installing, and counts those that remain."""

    def __init__(self, base: list[str], *, no_deps: bool, markers: bool) -> None:
        self.remaining = 0
        self._base = base
        self._no_deps = no_deps
        self._markers = markers
        self._notes: dict[str, list[str]] = defaultdict(list)

    def filter(self, requirement: str) -> str | None:
        if _LIBTPU.match(requirement):
            self._notes["skipped, because there is no TPU here"].append("libtpu")
            return None
        named = _NAMED.fullmatch(requirement)
        if named and not named["name"].endswith(_ARCHIVES):
            if not self._applies(named["marker"]) or self._is_provided(named):
                return None
            if extras := named["extras"]:
                kept = [extra for extra in extras.split(",") if extra.strip() != "tpu"]
                requirement = requirement.replace(f"[{extras}]", f"[{','.join(kept)}]", 1)
        self.remaining += 1
        return requirement

    def filter_file(self, path: Path, within: tuple[Path, ...] = ()) -> Iterator[str]:
        """Yield what remains of a requirements file, in a form that works from any folder."""
        path = path.resolve()
        if path in within:
            sys.exit(f"ERROR: {path} includes itself.")
        for line in _text(path).replace("\\\n", " ").splitlines():
            line = re.sub(r"(^|\s)#.*", "", line).strip()
            if not line.startswith("-"):
                if line and (rest := self.filter(line)):
                    yield rest
                continue
            flag, value = _split(shlex.split(line))[0][0]
            beside = path.parent / value if value and (path.parent / value).exists() else None
            if beside and flag in ("-r", "--requirement"):
                yield from self.filter_file(beside, (*within, path))
            elif beside and flag in ("-c", "--constraint", "-f", "--find-links"):
                yield f"{flag} {shlex.quote(str(beside))}"
            else:
                self.remaining += flag in ("-r", "--requirement", *_NEED_THE_REAL_PIP)
                yield line

    def report(self, *, quiet: bool) -> None:
        if missing := sorted(_TRAIN_EXTRA.intersection(self._notes.get(_SKIPPED, ()))):
            sys.exit(
                "A simulation trains with the packages that are installed beside tpuctl, and "
                f"these are missing: {', '.join(missing)}.\n"
                "Install tpuctl's `train` extra: run pip install '.[train]' in its checkout."
            )
        for note, names in self._notes.items():
            hidden = len(names) - _NAMES_WHEN_QUIET
            if quiet and hidden > 1:
                names = [*names[:_NAMES_WHEN_QUIET], f"and {hidden} more"]
            sys.stdout.write(f"Simulation: {note}: {', '.join(names)}\n")
        sys.stdout.flush()

    def _applies(self, marker: str | None) -> bool:
        if not marker or not self._markers:
            return True
        # tpuctl does not depend on `packaging`, but every pip carries a copy.
        markers = importlib.import_module("pip._vendor.packaging.markers")
        try:
            return bool(markers.Marker(marker.strip()).evaluate({"extra": ""}))
        except ValueError as error:
            sys.exit(f"ERROR: Invalid marker {marker.strip()!r}: {error}")

    def _is_provided(self, named: re.Match[str]) -> bool:
        name = re.sub(r"[-_.]+", "-", named["name"]).lower()
        if name == "pip":
            self._notes["kept as it is"].append(name)
            return True
        for candidate in _TENSORFLOWS if name in _TENSORFLOWS else (name,):
            for found in importlib.metadata.distributions(name=candidate, path=self._base):
                _add_commands(found)
                self._notes["using tpuctl's own"].append(f"{candidate} {found.version}")
                return True
        pinned = self._no_deps and (named["versions"] or "").startswith("==")
        # One that the layer has is being changed to another version, which the real pip must do.
        if self._base and pinned and not any(importlib.metadata.distributions(name=name)):
            self._notes[_SKIPPED].append(name)
            return True
        return False


def _text(file: Path) -> str:
    """UTF-8, -16 or -32, as pip and uv take it."""
    content = file.read_bytes()
    return content.decode(json.detect_encoding(content)).replace("\r\n", "\n")


def _add_commands(distribution: importlib.metadata.Distribution) -> None:
    """The base's `bin` is not on a job's PATH, and its scripts would not see the layer."""
    for entry in distribution.entry_points.select(group="console_scripts"):
        command = Path(sys.prefix, "bin", entry.name)
        if not command.exists():
            program = (
                f"import sys, {entry.module}; sys.argv[0] = {entry.name!r}; "
                f"sys.exit({entry.module}.{entry.attr}())"
            )
            launch = shlex.join([sys.executable, "-P", "-c", program])
            command.write_text(f'#!/bin/sh\nexec {launch} "$@"\n')
            command.chmod(0o755)


def _load_real_pip(base: list[str]) -> bool:
    """Make `import pip` mean the real one: the base's, or else the wheel that ensurepip keeps."""
    stores = (
        Path(os.__file__).with_name("ensurepip") / "_bundled",
        Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels"),
    )
    wheels = [str(wheel) for store in stores for wheel in store.glob("pip-*.whl")]
    spec = importlib.machinery.PathFinder.find_spec("pip", [*base, *wheels])
    if spec is None or spec.loader is None:
        return False
    sys.modules["pip"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pip"])
    return True


def _run_real_pip(arguments: list[str], has_pip: bool) -> None:
    if not has_pip:
        sys.exit("ERROR: This needs the real pip. Install pip into tpuctl's own environment.")
    sys.argv[1:] = arguments
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
