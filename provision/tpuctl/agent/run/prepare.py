"""Prepares a host for an attempt: code, secrets, saved files, packages, mounts and the TPU."""

import time
from collections.abc import Callable
from concurrent.futures import Future

from tpuctl.agent.host import adopted, device
from tpuctl.agent.host.open_files import being_written
from tpuctl.agent.run import file_mounts, frameworks, iam_wait, secrets, skypilot
from tpuctl.agent.run.context import AttemptContext, PreparationFailed
from tpuctl.agent.run.packages import staged
from tpuctl.agent.run.runtime.base import Runtime
from tpuctl.agent.run.saving.attempt_files import AttemptFiles
from tpuctl.agent.sync.snapshots.resume import copy_resumed_run
from tpuctl.agent.sync.snapshots.saver import Saver
from tpuctl.protocol.endpoints import Endpoints
from tpuctl.protocol.secrets import bucket_secrets

_DEVICE_WAIT_SECONDS = 60.0


def prepare(
    context: AttemptContext,
    runtime: Runtime,
    files: AttemptFiles,
    enter_home: Callable[[], None],
) -> Saver:
    """Nothing that a host saves is written to the home before `enter_home` has returned."""
    space, bucket, retry, stopped = context.space, context.bucket, context.retry, context.stopped
    request, machine = space.request, space.machine
    for path in space.placed:
        adopted.reserve(machine, path)
    context.secrets = _read_secrets(context)
    runtime.fetch()
    retry(lambda: space.unpack_code(bucket))
    space.fill_in_tokens(context.secrets)
    with context.threads() as threads:
        runtime.prefetch(threads)
        wheels = threads.submit(retry, lambda: staged.download(machine, request, bucket))
        enter_home()
        restore = threads.submit(_restore_run_folders, context, files)
        prefetch = threads.submit(_prefetch_after, restore, files)

        def wait_for(*downloads: Future[None]) -> None:
            with files.timed():
                for each in downloads:
                    each.result()

        granted = request.granted
        retry(lambda: iam_wait.wait(bucket, granted, time, cancelled=stopped, say=context.say))
        skypilot.link_workdir(space)
        if any(map(space.overlaps_run_folders, space.placed)):
            wait_for(restore)
        runtime.setup_cache.depend_on(retry(lambda: file_mounts.place(space, bucket, stopped)))
        wheels.result()
        if not request.plain_setup:
            wait_for(restore)
        runtime.prepare()
        wait_for(restore, prefetch)
    if runtime.files:
        files.add_container(runtime.files, list(context.secrets.values()))
    if request.mounts:
        runtime.prepare_mounts()
    if frameworks.frees_device(request.framework, space.me.config.hosts):
        _wait_for_device(context)
    files.inotify.start()
    return retry(lambda: files.restore_after_setup(lambda: being_written(machine.root)))


def _restore_run_folders(context: AttemptContext, files: AttemptFiles) -> None:
    bucket, request, retry = context.bucket, context.space.request, context.retry
    leads = context.space.me.worker == 0
    while not retry(lambda: copy_resumed_run(bucket, request, leads=leads, now=time.time())):
        if context.giving_up():
            raise PreparationFailed(1)
        time.sleep(1.0)
    retry(lambda: files.restore_before_setup(list(context.secrets.values()), context.giving_up))


def _prefetch_after(restore: Future[None], files: AttemptFiles) -> None:
    restore.result()
    files.prefetch()


def _read_secrets(context: AttemptContext) -> dict[str, str]:
    wanted = context.space.request.secrets
    stored = context.retry(lambda: bucket_secrets.read(context.bucket, wanted))
    endpoints = Endpoints.from_environment(context.space.machine.environment)
    versions = {name: version for name, version in wanted.items() if name not in stored}
    api = context.bucket.api
    return stored | secrets.fetch(api, endpoints, versions, time, context.stopped, context.say)


def _wait_for_device(context: AttemptContext) -> None:
    root, deadline = context.space.machine.root, time.monotonic() + _DEVICE_WAIT_SECONDS
    if holder := device.holder(root):
        context.say(f"waiting for the TPU: {holder}")
    while holder:
        if context.stop or time.monotonic() > deadline:
            raise PreparationFailed(1, f"the TPU is busy: {holder}")
        time.sleep(0.25)
        holder = device.holder(root)
    if device.clear_stale_lock(root):
        context.say("cleared a stale libtpu lock")
