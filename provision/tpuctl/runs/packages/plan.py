"""Chooses a run's Python, and checks that its requirements can be installed."""

import contextlib
import hashlib
import json
import re
import time
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from tpuctl.config.settings import Settings
from tpuctl.errors import BadInput
from tpuctl.jobspec.job import Job
from tpuctl.jobspec.requirements import python_version
from tpuctl.jobspec.requirements.dependencies import KNOWN_SETTING, Dependencies

_SECONDS, _SECONDS_WHILE_BILLING = 90.0, 15.0
_RETRY_SECONDS = 3600.0
_SETTING = re.compile(r"(PIP|UV)_.*")
_TPU_FRAMEWORKS = {"torch-xla", "torch-tpu", "jax", "tensorflow", "tensorflow-tpu"}


@dataclass(frozen=True)
class Hosts:
    image: str
    index: str = ""
    """The cluster's own package index."""
    billing: bool = False

    @property
    def python(self) -> str:
        return "3.12" if "2404" in self.image else "3.10"

    @property
    def glibc(self) -> int:
        return 39 if "2404" in self.image else 35


@dataclass(frozen=True)
class Choice:
    python: str
    names: Set[str] = frozenset()
    """All the packages that would be installed. Empty if that is not known."""
    warnings: tuple[str, ...] = ()


def choose(
    job: Job, deps: Dependencies, drivers: Sequence[str], hosts: Hosts, settings: Settings
) -> Choice:
    """The first Python that the project allows, and for which its requirements resolve."""
    candidates = python_version.candidates(deps.pythons, hosts.python)
    if not deps.certain and candidates[0].count(".") == 1:
        return Choice(candidates[0])
    # As on the hosts, this machine's own package settings do not count.
    environment = {k: v for k, v in settings.environment.items() if not _SETTING.fullmatch(k)}
    environment |= {"PIP_INDEX_URL": hosts.index} if hosts.index else {}
    environment |= package_settings(job)
    warnings = []
    if candidates[0].count(".") == 2 and not _uv_has_build(candidates[0], environment):
        warnings.append(
            f"uv has no build of Python {candidates[0]}, so the hosts get its latest patch release."
        )
        candidates = [candidates[0].rpartition(".")[0]]
    choice = Choice(candidates[0])
    if deps.certain and has_index(environment):
        # Only with the whole list is it known that nothing else brings libtpu.
        drivers = drivers if deps.complete else ()
        inputs = (deps.installs[: deps.certain], drivers, candidates, hosts.glibc, hosts.index)
        digest = hashlib.sha256(ascii((inputs, package_settings(job))).encode()).hexdigest()
        cache_file = settings.home / "packages/resolved" / digest[:32]
        choice = _read_cache(cache_file, hosts) or _resolve(
            deps, drivers, candidates, hosts, environment, cache_file
        )
    # A TensorFlow runtime brings its own driver, and a job that has chosen the CPU needs none.
    if deps.complete and "torch-xla" in drivers:
        _require_driver(choice.names)
    if choice.python != candidates[0]:
        warnings.append(
            f"The requirements do not support Python {candidates[0]}, so the hosts get "
            f"{choice.python}."
        )
    return replace(choice, warnings=(*warnings, *choice.warnings))


def has_index(environment: Mapping[str, str]) -> bool:
    """With TPUCTL_NO_PYPI=1, this machine contacts a package index only if one is named."""
    named = not {"PIP_INDEX_URL", "UV_DEFAULT_INDEX"}.isdisjoint(environment)
    return named or environment.get("TPUCTL_NO_PYPI") != "1"


def package_settings(job: Job) -> dict[str, str]:
    return {name: value for name, value in job.envs.items() if KNOWN_SETTING.fullmatch(name)}


def _uv_has_build(python: str, environment: Mapping[str, str]) -> bool:
    from tpuctl.runs.packages.uv import Uv

    return bool(Uv(environment, 0, time.monotonic() + _SECONDS).interpreter(python))


def _read_cache(file: Path, hosts: Hosts) -> Choice | None:
    with contextlib.suppress(OSError, ValueError):
        python, names = json.loads(file.read_bytes())
        # Where the index is out of reach, every run would wait for it while the TPU bills.
        recent = time.time() - file.stat().st_mtime < _RETRY_SECONDS
        if names is not None or (hosts.billing and recent):
            return Choice(python, frozenset(names or ()))
    return None


def _write_cache(file: Path, python: str, names: list[str] | None) -> None:
    """With no `names`, the index gave no answer."""
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps([python, names]))


def _resolve(
    deps: Dependencies,
    drivers: Sequence[str],
    candidates: Sequence[str],
    hosts: Hosts,
    environment: Mapping[str, str],
    cache_file: Path,
) -> Choice:
    from tpuctl.runs.packages.resolution import Inconclusive, Unsatisfiable
    from tpuctl.runs.packages.uv import Uv

    seconds = _SECONDS_WHILE_BILLING if hosts.billing else _SECONDS
    uv, reasons = Uv(environment, hosts.glibc, time.monotonic() + seconds), []
    for python in candidates:
        versions = dict[str, str]()
        try:
            for install in deps.installs[: deps.certain]:
                versions |= uv.resolve(install, python).versions
            uv.libtpu(versions, drivers, python)
        except Unsatisfiable as error:
            reasons.append(str(error))
        except Inconclusive as error:
            # Once they bill, the hosts are about to find out for themselves.
            warnings = (f"The requirements were not checked: {error}.",) * (not hosts.billing)
            _write_cache(cache_file, python, None)
            return Choice(python, warnings=warnings)
        else:
            names = versions.keys() | deps.names
            _write_cache(cache_file, python, sorted(names))
            return Choice(python, frozenset(names))
    others = f" They also fail for {', '.join(candidates[1:])}." * bool(candidates[1:])
    raise BadInput(
        "The job's requirements cannot be installed.",
        cause=f"They do not resolve for Python {candidates[0]} on Linux.{others}\n{reasons[0]}",
        remedy="Correct the name or loosen the version. For another Python, set `python:` in a "
        "job file, or write a .python-version file.",
    )


def _require_driver(names: Set[str]) -> None:
    if "torch" in names and not _TPU_FRAMEWORKS.intersection(names):
        raise BadInput(
            "This job would leave the TPU unused.",
            cause="The job installs PyTorch without torch_xla, which PyTorch needs to use a TPU.",
            remedy="Add torch_xla[tpu] to its requirements; `tpuctl init torch` writes an example. "
            "To use the hosts' CPUs on purpose, pass --env PJRT_DEVICE=CPU.",
        )
