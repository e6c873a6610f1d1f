"""A job with the options of `run` worked in, checked as far as it can be without a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpuctl.assets import JOBS
from tpuctl.catalog.runtimes import framework_named
from tpuctl.cluster.secrets import detected
from tpuctl.cluster.secrets import stage as secrets
from tpuctl.config.options.run import RunOptions
from tpuctl.config.settings import Settings, expand_home
from tpuctl.errors import BadInput
from tpuctl.jobspec import envs
from tpuctl.jobspec.bundle import credentials as exposure
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.job import Job, resolve
from tpuctl.jobspec.requirements.needs import Needs, framework_of
from tpuctl.protocol.runs.records import Framework
from tpuctl.protocol.secrets import code_tokens
from tpuctl.runs.staging.source import DataSource
from tpuctl.session import Session
from tpuctl.units import parse_duration


@dataclass(frozen=True)
class JobOrder:
    job: Job
    data: DataSource
    bundle: Bundle
    needs: Needs
    framework: Framework | None
    """None for a bare command that shows none, which takes the cluster's."""
    resume: str | None
    max_restarts: int
    stall_timeout: float | None
    worker: int | None
    check_access: bool
    _values: Mapping[str, str] = field(repr=False)
    detected_secrets: Mapping[str, str] = field(repr=False)
    """Variables that are plainly secrets, though they were not given as such."""

    @classmethod
    def of(
        cls,
        settings: Settings,
        given: str | Path | None,
        arguments: Sequence[str],
        options: RunOptions,
    ) -> "JobOrder":
        if isinstance(arguments, str) or options.keys() - RunOptions.__annotations__.keys():
            raise TypeError("args is a list of words, and the options are those of `tpuctl run`")
        if isinstance(given, list | tuple):
            raise TypeError("job is a name or a path. For a bare command, give None and then args")
        assigned = options.get("env")
        if isinstance(assigned, Mapping):
            assigned = [f"{name}={value}" for name, value in assigned.items()]
        files = _several(options.get("env_file"))
        variables = envs.collect(_several(assigned), files, settings.folder, settings.environment)
        job = resolve(given, [str(word) for word in arguments], settings.folder, variables)
        asked = dict(_secret(text) for text in _several(options.get("secret")))
        for name, error in job.required_envs.items():
            if name not in variables and name not in asked:
                raise error
        # A secret stays one, even when its value comes from --env or an env file.
        values = {k: v for k, v in variables.items() if k in job.secrets or k in asked}
        hidden = {**job.secrets, **asked, **dict.fromkeys(values, "")}
        plain = {k: v for k, v in {**job.envs, **variables}.items() if k not in hidden}
        if chosen := options.get("data"):
            # A Path is never a name.
            text = (
                str(settings.folder / expand_home(chosen)) if isinstance(chosen, Path) else chosen
            )
            job = replace(job, data=text, data_from=None)
        commands = {"run": job.command, "setup": job.setup}
        envs.require_passable(plain, commands, job.arguments)
        around = _with(settings, values).environment
        found = detected.among(plain, around, [name for name in hidden if not hidden[name]])
        data = DataSource.of(job.data, job.data_from or settings.folder)
        data = replace(data, records_only=bool(job.file and job.file.is_relative_to(JOBS)))
        secrets.check_local(_with(settings, values), hidden)
        # They have been read, and would carry their secrets to the bucket as part of the code.
        sources = [settings.folder / expand_home(file) for file in files] * bool(found or values)
        if job.file and any(detected.is_secret(*item) for item in job.envs.items()):
            sources.append(job.file)
        without = {*data.local_paths, *(file.resolve() for file in sources)}
        bundle = Bundle.of(job.folders, job.extra_files, without)
        local = (around[name] for name in hidden if not hidden[name])
        job = replace(
            job,
            envs={name: value for name, value in plain.items() if name not in found},
            secrets=hidden,
        )
        needs = Needs.of(job, bundle)
        framework = job.framework or framework_of(job, bundle, needs)
        job, bundle, tokens = exposure.without_tokens(job, bundle, {*local, *found.values()})
        found |= {code_tokens.VARIABLE: tokens} if tokens else {}
        restarts = options.get("max_restarts")
        stall, resume = options.get("stall_timeout"), options.get("resume")
        return cls(
            job,
            data,
            bundle,
            needs,
            framework_named(options.get("framework"))
            or (framework if given or framework != "jax" else None),
            None if resume is None else str(resume),
            job.max_restarts if restarts is None else int(restarts),
            _stall_timeout(stall),
            options.get("worker"),
            not options.get("skip_access_check"),
            values,
            found,
        )

    def knowing_secrets(self, session: Session) -> Session:
        return replace(session, settings=_with(session.settings, self._values))


def _with(settings: Settings, values: Mapping[str, str]) -> Settings:
    return replace(settings, environment={**settings.environment, **values})


def _stall_timeout(given: str | float | None) -> float | None:
    if given is None:
        return None
    return 0.0 if given == "off" else parse_duration(given, "--stall-timeout")


def _several(value: object) -> list[str]:
    items = [] if value is None else value if isinstance(value, list | tuple) else [value]
    return [str(item) for item in items]


def _secret(text: str) -> tuple[str, str]:
    if "=" in text:
        raise BadInput(
            "--secret takes only a variable's name.",
            cause="A value on the command line would be in your shell's history, and in `ps`.",
            remedy="Export the variable and give its name. For one that is in Secret Manager "
            "already, use `secrets:` in the job file.",
        )
    return text, ""
