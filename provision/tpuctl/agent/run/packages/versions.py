"""Gives a run's later attempts the package versions that its first `setup` installed.

They are corrected after `setup`. A constraints file would break one that upgrades its own choice.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

from tpuctl.protocol.packages import normalized

_SOURCE = re.compile(
    r"""(?<!\S)(?:--no-index|(-[fi]|--find-links|--(?:extra-)?index-url)[ =]+["']?([^\s"';&|]+))"""
)


def distributions(venv: Path) -> Iterator[tuple[str, str, Path]]:
    """The name, the version and the .dist-info folder of each."""
    for info in venv.glob("lib/*/site-packages/*-*.dist-info"):
        name, _, version = info.stem.partition("-")
        yield normalized(name), version, info


def installed(venv: Path) -> dict[str, str]:
    """A requirement for each package, except those that were built from the job's own files."""
    found = {}
    for name, version, info in distributions(venv):
        if not (info / "direct_url.json").exists():
            found[name] = f"{name}=={version}"
        elif url := _commit_url(info / "direct_url.json"):
            found[name] = f"{name} @ {url}"
    return found


def _commit_url(file: Path) -> str:
    try:
        origin = json.loads(file.read_bytes())
        url = f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
    except (ValueError, LookupError, TypeError):
        return ""
    return url + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")


def reinstall(
    requirements: list[str], setup: str, code: Path, environment: Mapping[str, str]
) -> str:
    """Source for `bash -e`. It tries each index that `setup` used, in turn."""
    sources = dict.fromkeys([*filter(None, _sources(setup, code, environment)), ""])
    return "\n".join(
        " || ".join(
            f"pip install --quiet --no-deps {source} {shlex.quote(requirement)}"
            for source in sources
        )
        for requirement in requirements
    )


def _sources(setup: str, code: Path, environment: Mapping[str, str]) -> Iterator[str]:
    lines = [line for line in setup.replace("\\\n", " ").splitlines() if "pip" in line]
    for line in lines:
        files = (code / name for name in re.findall(r"""[\w./-]+\.txt""", line))
        text = "\n".join([line, *(f.read_text(errors="replace") for f in files if f.is_file())])
        yield " ".join(
            f"{found[1]} {shlex.quote(Template(found[2]).safe_substitute(environment))}"
            if found[1]
            else found[0]
            for found in _SOURCE.finditer(text)
        )
