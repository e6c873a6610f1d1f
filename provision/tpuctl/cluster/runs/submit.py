"""Applies a run's plan: uploads its data, code and packages, then queues its request."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tpuctl.cloud.storage.objects import ObjectStore
from tpuctl.cluster.packages import PackagePlan
from tpuctl.cluster.runs.keepalive import postponing_idle
from tpuctl.cluster.runs.plan import INHERITS_DOWN, Plan
from tpuctl.cluster.runs.prepare import PreparedJob
from tpuctl.cluster.runs.pricing import current_rate, spot_discount
from tpuctl.cluster.runs.queue import Queue
from tpuctl.cluster.runs.readiness import cancel_if_tpu_left
from tpuctl.events import Event, OnEvent
from tpuctl.jobspec.bundle import ignore
from tpuctl.jobspec.setup_cache_key import is_plain_setup, may_uninstall, setup_key
from tpuctl.parallel import ahead
from tpuctl.protocol.runs.records import Resumption, RunRequest
from tpuctl.resources import bucket
from tpuctl.runs import code_upload
from tpuctl.runs.staging.stage import stage_data
from tpuctl.session import Session, token

_QUEUE_SECONDS = 1.0
"""After a longer upload the queue is listed again, since its last run may have gained --down."""


@dataclass(frozen=True)
class Uploaded:
    """Where the hosts find what a job needs."""

    data_url: str
    code_path: str | None
    secret_versions: Mapping[str, str] = field(default_factory=dict)


def submit(
    session: Session,
    plan: Plan,
    on_event: OnEvent,
    files: Uploaded | None = None,
    *,
    down_delay: float = 0.0,
) -> RunRequest:
    """The caller has already applied `plan.bucket_access`, and may have uploaded the `files`."""

    def read_queue() -> Queue:
        queue = Queue(session.store(plan.ref.location), plan.record.first_run)
        queue.read_new()
        return queue

    early, began = ahead(read_queue), session.clock.time()
    draft = draft_request(session, plan, upload(session, plan, on_event, files))
    draft = replace(draft, down_delay=down_delay)
    queue = early() if session.clock.time() < began + _QUEUE_SECONDS else read_queue()
    while (request := queue.try_append(draft)) is None:
        queue.read_new()
    if request.down and not plan.down:
        on_event(Event("run", INHERITS_DOWN, "warning"))
    cancel_if_tpu_left(session, plan.ref, request)
    return request


def upload(
    session: Session, plan: Plan, on_event: OnEvent, files: Uploaded | None = None
) -> Uploaded:
    store, record, new = session.store(plan.ref.location), plan.record, plan.code_is_new
    if files is None:
        with postponing_idle(session, replace(plan.ref, record=record), on_event) as report:
            files = upload_files(session, store, plan.prepared, plan.packages, report, new=new)
    if plan.resumes and plan.resumes.bucket_outside(plan.ref):
        source = plan.resumes.ref.location
        bucket.grant(session.cloud, source, record.service_account, bucket.READER_ROLE)
    versions = {name: path for each in plan.secrets for name, path in each.apply(on_event).items()}
    return replace(files, secret_versions={**plan.prepared.kept_secrets, **versions})


def upload_files(
    session: Session,
    store: ObjectStore,
    prepared: PreparedJob,
    packages: PackagePlan,
    on_event: OnEvent,
    *,
    new: bool = False,
) -> Uploaded:
    """What needs only the bucket. `new` means that it did not have the code."""
    data_url = stage_data(prepared.data, store, session.settings, on_event)
    code = code_upload.upload(store, prepared.bundle, on_event, new=new)
    if (image := prepared.job.image) and image.context:
        code_upload.upload(store, image.context, on_event)
    packages.upload(store, on_event)
    return Uploaded(data_url, code)


def draft_request(session: Session, plan: Plan, uploaded: Uploaded) -> RunRequest:
    """The request that the hosts read. The queue gives it a number and completes its id."""
    data_url, secret_versions, id_suffix = uploaded.data_url, uploaded.secret_versions, token(4)
    job, bundle, packages = plan.prepared.job, plan.prepared.bundle, plan.packages
    variables = {**job.envs, **secret_versions, "TPUCTL_DATA_URL": data_url}
    earlier, rate = plan.resumes, current_rate(plan.record, plan.spec)
    draft = RunRequest(
        number=0,
        id=id_suffix,
        name=job.name,
        cluster_id=plan.record.id,
        submitted_at=session.clock.time(),
        command=job.command,
        arguments=job.arguments,
        image=job.image.for_hosts() if job.image else None,
        data_url=data_url,
        bundle=uploaded.code_path,
        token_files=bundle.token_files,
        setup=packages.setup(job.setup),
        python=packages.requested,
        wheels=packages.wheels,
        interpreter=packages.interpreter,
        setup_key=setup_key(job.setup, bundle, variables, id_suffix) + job.indirect_inputs(bundle),
        plain_setup=not job.image and is_plain_setup(job.setup, bundle, variables),
        setup_uninstalls=may_uninstall(job.setup, bundle),
        pins=plan.prepared.deps.pins,
        envs=dict(job.envs),
        keep_checkpoints=job.keep_checkpoints,
        max_restarts=job.max_restarts,
        stall_timeout=plan.prepared.stall_timeout,
        down=plan.down,
        framework=plan.framework,
        secrets=dict(secret_versions),
        outputs=job.outputs,
        mounts=job.mounts,
        copies=job.copies,
        skypilot=job.skypilot,
        conda=job.conda,
        resumes=Resumption(earlier.ref.location, earlier.request.number) if earlier else None,
        hourly=rate.hourly * plan.prepared.slices,
        price_note=rate.note,
        spot_discount=spot_discount(plan.spec, rate.zone) * plan.prepared.slices,
        submitted_by=session.account,
        worker=plan.worker,
        slices=plan.prepared.slices,
        granted={grant.bucket: grant.permissions for grant in plan.bucket_access.grants},
        restore_workdir=job.restore_workdir,
        ignore=ignore.as_expressions(job.folders.get("")),
        run_name=plan.prepared.run_name,
        git=plan.prepared.git,
        data=job.data,
        size=plan.spec.machine,
        capacity=plan.spec.capacity,
        runtime=plan.spec.image,
        python_version=packages.python,
    )
    return replace(draft, **plan.prepared.repeated)
