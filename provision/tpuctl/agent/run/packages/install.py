"""Creates an attempt's virtual environment, and runs the commands that install into it."""

import shutil
from dataclasses import replace

from tpuctl.agent.run import skypilot
from tpuctl.agent.run.context import AttemptContext
from tpuctl.agent.run.environment import job_environment
from tpuctl.agent.run.packages import libtpu, staged, venv, versions
from tpuctl.agent.run.packages.stored import StoredEnvironment
from tpuctl.agent.run.process import shell
from tpuctl.agent.run.workspace import Workspace
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.bucket.store import read_record
from tpuctl.protocol.packages import for_uv
from tpuctl.protocol.runs.records import Packages
from tpuctl.protocol.secrets.code_tokens import fill_placeholders


def make_environment(context: AttemptContext) -> None:
    space, machine = context.space, context.space.machine
    shutil.rmtree(space.venv, ignore_errors=True)
    for step in venv.uv_steps(machine.root, machine.index, staged.wheels(machine)):
        context.run_step(step.what, step.command, machine.environment)
    own = {**space.request.envs, **context.secrets}.items()
    kept = {name: value for name, value in own if not venv.is_package_setting(name)}
    bare = Workspace(machine, space.me, replace(space.request, envs=kept), space.attempt)
    environment = for_uv(job_environment(bare) | machine.index_login())
    step = venv.venv_step(machine.root, space.venv, environment, space.request.python)
    context.run_step(step.what, machine.as_user(step.command), environment)


def run_as_user(context: AttemptContext, what: str, source: str) -> None:
    space, machine = context.space, context.space.machine
    words = machine.as_user(shell.command(fill_placeholders(source, context.secrets), "setup"))
    # A job's own PIP_INDEX_URL takes precedence.
    login = {k: v for k, v in machine.index_login().items() if k not in space.request.envs}
    variables = {**skypilot.variables(space), **job_environment(space), **login, **context.secrets}
    context.run_step(what, words, for_uv(variables), quiet=0.0)


def add_libtpu(context: AttemptContext) -> None:
    space = context.space
    if source := libtpu.missing(space.venv, space.request.framework, job_environment(space)):
        run_as_user(context, "installing libtpu", source)


def keep_versions(context: AttemptContext, stored: StoredEnvironment) -> None:
    """Record the first attempt's package versions. Later attempts and reruns get the same ones."""
    space, bucket = context.space, context.bucket
    path, present = paths.packages(space.request.number), versions.installed(space.venv)
    first = read_record(bucket, Packages, path) if space.attempt > 1 else None
    wanted = first.requirements if first else space.request.packages
    if changed := sorted(set(wanted.values()) - set(present.values())):
        what = f"installing the versions that {'this' if first else 'the original'} run began with"
        context.say(f"{what}: {', '.join(changed)}")
        variables = {**job_environment(space), **context.secrets}
        run_as_user(context, what, versions.reinstall(changed, space.setup, space.code, variables))
    name = stored.name_installed()
    if first is None and space.me.worker == 0:
        bucket.write(path, encode(Packages(present | wanted, name)))
