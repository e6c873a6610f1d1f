"""Makes an attempt's virtual environment, and runs the commands that install into it."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from tpuctl.agent.gcp.storage import Bucket
from tpuctl.agent.run import skypilot
from tpuctl.agent.run.packages import libtpu, staged, venv, versions
from tpuctl.agent.run.process import shell
from tpuctl.agent.run.workspace import Workspace
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.bucket.store import read_record
from tpuctl.protocol.packages import for_uv
from tpuctl.protocol.runs.records import Packages
from tpuctl.protocol.secrets import code_tokens


class Require(Protocol):
    def __call__(
        self,
        what: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        untimed: float = ...,
    ) -> None:
        """Run it, and end the attempt if it fails. For `untimed` seconds, silence is no stall."""


@dataclass(frozen=True)
class Installer:
    space: Workspace
    secrets: Mapping[str, str]
    require: Require
    say: Callable[[str], None]

    def make_environment(self) -> None:
        space, machine = self.space, self.space.machine
        shutil.rmtree(space.venv, ignore_errors=True)
        for step in venv.uv_steps(machine.root, machine.index, staged.wheels(machine)):
            self.require(step.what, step.command, machine.environment)
        own = {**space.request.envs, **self.secrets}.items()
        kept = {name: value for name, value in own if not venv.is_package_setting(name)}
        bare = replace(space, request=replace(space.request, envs=kept))
        environment = for_uv(bare.environment() | machine.index_login())
        step = venv.venv_step(machine.root, space.venv, environment, space.request.python)
        self.require(step.what, machine.as_user(step.command), environment)

    def run(self, what: str, source: str) -> None:
        space, machine = self.space, self.space.machine
        words = machine.as_user(
            shell.command(code_tokens.fill_placeholders(source, self.secrets), "setup")
        )
        # A job's own PIP_INDEX_URL stands.
        login = {k: v for k, v in machine.index_login().items() if k not in space.request.envs}
        variables = {**skypilot.variables(space), **space.environment(), **login, **self.secrets}
        self.require(what, words, for_uv(variables), 0.0)

    def add_libtpu(self) -> None:
        space = self.space
        if source := libtpu.missing(space.venv, space.request.framework, space.environment()):
            self.run("installing libtpu", source)

    def keep_versions(self, bucket: Bucket) -> None:
        """Record the first attempt's, and give them to later ones."""
        space = self.space
        path, present = paths.packages(space.request.number), versions.installed(space.venv)
        first = read_record(bucket, Packages, path) if space.attempt > 1 else None
        if first is None:
            if present and space.me.worker == 0:
                bucket.write(path, encode(Packages(present)))
        elif changed := sorted(set(first.requirements.values()) - set(present.values())):
            what = "installing the versions that this run began with"
            self.say(f"{what}: {', '.join(changed)}")
            environment = {**space.environment(), **self.secrets}
            self.run(what, versions.reinstall(changed, space.setup, space.code, environment))
