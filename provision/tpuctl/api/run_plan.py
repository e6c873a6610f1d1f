"""What `run` would ship and start, to be read before it is applied."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tpuctl import errors
from tpuctl.api.job_order import JobOrder
from tpuctl.api.records import readable
from tpuctl.api.run import Run
from tpuctl.catalog import runtimes
from tpuctl.catalog.sizes import size_named
from tpuctl.cluster import discovery, egress
from tpuctl.cluster.buckets import check as buckets
from tpuctl.cluster.buckets.check import BucketGrant
from tpuctl.cluster.discovery import ClusterRef
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.packages import PackagePlan
from tpuctl.cluster.runs import keepalive, resume
from tpuctl.cluster.runs.stranded import is_gone
from tpuctl.cluster.secrets import detected
from tpuctl.cluster.secrets import stage as secrets
from tpuctl.config.limit_change import powerless
from tpuctl.events import OnEvent
from tpuctl.jobspec import orbax
from tpuctl.jobspec.buckets import uses
from tpuctl.jobspec.bundle import ignore
from tpuctl.jobspec.setup_key import setup_key
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Store, update_record, write_record_once
from tpuctl.protocol.cluster import ClusterRecord, MachineSpec
from tpuctl.protocol.hosts import read_hosts
from tpuctl.protocol.limits import Activity, deadlines, read_activity
from tpuctl.protocol.runs.records import Marker, Resumption, RunRequest
from tpuctl.protocol.runs.store import RunStore
from tpuctl.protocol.saving import read_request
from tpuctl.resources import bucket
from tpuctl.resources.machines import ResourceClient
from tpuctl.runs import submit
from tpuctl.runs.staging import stage as data_staging
from tpuctl.session import Session, token
from tpuctl.units import count

_STAGING_SECONDS = 600.0


@dataclass(frozen=True)
class RunPlan:
    job: str
    cluster: str
    cluster_id: str
    hosts: int
    worker: int | None
    """The one host of a pod that would run it."""
    setup: str
    command: str
    arguments: tuple[str, ...]
    files: int
    bytes: int
    data: str
    down: bool
    framework: str
    python: str
    envs: tuple[str, ...]
    secrets: tuple[str, ...]
    """Only their names, as with `envs`."""
    resumes: str | None
    grants: tuple[BucketGrant, ...]
    """The access to the job's buckets that the hosts would be given."""
    warnings: tuple[str, ...]
    needs_consent: tuple[str, ...]
    _submit: Callable[[], Run] = field(repr=False, compare=False)

    def apply(self, *, yes: bool = False) -> Run:
        """Queue the run. It goes on whether or not anyone waits for it."""
        errors.require_consent(self.needs_consent, yes=yes)
        return self._submit()


def plan_run(
    session: Session,
    ref: ClusterRef,
    order: JobOrder,
    on_event: OnEvent,
    *,
    down: bool,
    allow_egress: bool,
    checked: buckets.Checked | None = None,
    packages: PackagePlan | None = None,
) -> RunPlan:
    """`launch` has `checked` the job's buckets already, made the grants, and planned `packages`."""
    store, job, bundle = session.store(ref.location), order.job, order.bundle
    record = discovery.with_record(session, ref).require_record()
    discovery.require_current(record)
    spec, resource = _slice(session, record), record.resource("tpu")
    framework = order.framework or runtimes.framework_of(spec)
    runtimes.require_fit(framework, spec, job.envs)
    worker = _one_worker(order.worker, spec, framework)
    hosts = spec.hosts if worker is None else 1
    earlier = resume.find(session, ref, ref.name, order.resume) if order.resume else None
    hidden = secrets.plan(order.knowing_secrets(session), ref, record, job.secrets)
    found = detected.plan(session, ref, record, order.detected_secrets)
    data = order.data.settled(store)
    warnings = [*job.warnings, *hidden.warnings, *found.warnings]
    warnings += orbax.warnings(job, bundle, hosts) + runtimes.warnings(spec)
    lender = earlier[0] if earlier and earlier[0].location.bucket != ref.location.bucket else None
    if lender:
        warnings.append(f"{record.service_account} gets to read gs://{lender.location.bucket}.")
    if (access := checked) is None:
        located = buckets.locate(session, uses.find(job, bundle), ref.location.bucket)
        access = buckets.check(
            session,
            located,
            record.service_account,
            record.region,
            allow_egress=allow_egress,
            check_access=order.check_access,
        )
    # These make the laptop grant a role, or fetch packages, on the record's word.
    if lender or access.grants or record.settings.pip_index_url or record.settings.internal_ips:
        Integrity.of(session, ref).require(record)
    billing = bool(resource and resource.reported)
    packages = packages or PackagePlan.of(
        session, record, job, order.needs, framework, billing=billing
    )
    warnings += [*access.warnings, *packages.warnings]
    if (wanted := job.resources.get("size")) and size_named(wanted).name != spec.machine:
        warnings.append(f"The job asks for a {wanted}, and runs on this cluster's {spec.machine}.")
    if lender and not allow_egress:
        warnings += egress.check_names(session, [lender.location.bucket], record.region)
    if down and not record.can_delete_itself:
        raise powerless(record)
    if not down and (down := _goes_down(store, record)):
        warnings.append("An earlier run has --down, so the cluster goes down after this one.")

    @readable
    def send() -> Run:
        if checked is None:
            access.apply(session, on_event)
        with holding_off_idle(session, replace(ref, record=record), on_event) as tell:
            sample = data.kind == "named" and _hosts_simulated(session, store, record)
            data_url = data_staging.stage(data, store, session.settings, tell, sample=sample)
            code = submit.stage_code(store, bundle, tell)
            packages.stage(store, tell)
        if lender:
            bucket.grant(session.cloud, lender.location, record.service_account, bucket.READER_ROLE)
        run_id, versions = token(4), hidden.apply(on_event) | found.apply(on_event)
        variables = {**job.envs, **versions, "TPUCTL_DATA_URL": data_url}
        draft = RunRequest(
            number=0,
            id=run_id,
            name=job.name,
            cluster_id=record.id,
            submitted_at=session.clock.time(),
            command=job.command,
            arguments=job.arguments,
            data_url=data_url,
            bundle=code,
            token_files=bundle.token_files,
            setup=packages.setup(job.setup),
            python=packages.requested,
            wheels=packages.wheels,
            interpreter=packages.interpreter,
            setup_key=setup_key(job.setup, bundle, variables, run_id) + job.indirect_inputs(bundle),
            envs=dict(job.envs),
            keep_checkpoints=job.keep_checkpoints,
            max_restarts=order.max_restarts,
            stall_timeout=order.stall_timeout,
            down=down,
            framework=framework,
            secrets=versions,
            outputs=job.outputs,
            mounts=job.mounts,
            copies=job.copies,
            skypilot=job.skypilot,
            conda=job.conda,
            resumes=Resumption(earlier[0].location, earlier[1].number) if earlier else None,
            hourly=resource.hourly if resource else spec.hourly,
            submitted_by=session.owner,
            worker=worker,
            granted={grant.bucket: grant.permissions for grant in access.grants},
            restore_workdir=job.restore_workdir,
            ignore=ignore.as_expressions(job.folders.get("")),
        )
        request = submit.enqueue(store, draft, record.first_run)
        _confirm_slice(session, ref, request)
        return Run(session, ref, request, on_event)

    return RunPlan(
        job=job.name,
        cluster=ref.name,
        cluster_id=record.id,
        hosts=hosts,
        worker=worker,
        setup=job.setup,
        command=job.command,
        arguments=job.arguments,
        files=len(bundle.members),
        bytes=bundle.size,
        data=job.data,
        down=down,
        framework=framework,
        python=packages.python,
        envs=tuple(job.envs),
        secrets=(*job.secrets, *order.detected_secrets),
        resumes=earlier[1].id if earlier else None,
        grants=access.grants,
        warnings=tuple(warnings),
        needs_consent=(
            *ref.foreign_to(session),
            *(lender.foreign_to(session) if lender else ()),
            *access.needs_consent,
        ),
        _submit=send,
    )


def _one_worker(worker: int | None, spec: MachineSpec, framework: str) -> int | None:
    """None if the run takes the whole slice."""
    if worker is not None and worker not in range(spec.hosts):
        raise errors.BadInput(
            f"There is no worker {worker!r}.",
            cause=f"A {spec.machine} has {count(spec.hosts, 'host')}, numbered from 0.",
            remedy="Give one of their numbers, or leave out --worker to run on all.",
        )
    if worker is not None and spec.hosts > 1 and framework == "tensorflow":
        raise errors.BadInput(
            "A TensorFlow job cannot run on one host of a pod.",
            cause="The runtime's servers hold the chips of every host.",
            remedy="Leave out --worker, or make a cluster with one host.",
        )
    return worker if spec.hosts > 1 else None


def _slice(session: Session, record: ClusterRecord) -> MachineSpec:
    """The slice's spec, if a run queued now would start."""
    spec, resource, controller = record.spec("tpu"), record.resource("tpu"), record.resource("vm")
    status = record.status("tpu")
    if record.tombstone:
        cause = f"It ended: {record.tombstone.reason}."
    elif spec is None:
        cause = record.lost or "It has only its controller VM."
    elif spec.detached and not status.established and controller and controller.reported:
        return spec
    elif status.awaited(session.clock.time()):
        cause = "An `up` is still waiting for its TPU. Only with -d can a run be queued meanwhile."
    elif status.established and not is_gone(session, record, "vm"):
        # If the slice is lost, a waiting run is what makes the controller replace it.
        return spec
    elif resource is None or resource.phase != "ready":
        cause = "Its TPU is not up."
    elif (seen := ResourceClient(session.cloud, record, resource).observe()) is None:
        cause = "Its TPU is gone."
    elif seen.phase in ("lost", "deleting"):
        cause = f"Its TPU is {seen.state}."
    else:
        return spec
    size = "" if (spec or status.former) and not record.tombstone else " --size SIZE"
    remedy = f"Run `tpuctl up -n {record.name}{size}`."
    raise errors.NoCluster(f"Cluster {record.name} cannot run a job.", cause=cause, remedy=remedy)


def _confirm_slice(session: Session, ref: ClusterRef, request: RunRequest) -> None:
    """A slice that was lost during the upload had no run waiting, and so is not being replaced."""
    store, now = session.store(ref.location), session.clock.time()
    # In this order: `down` withdraws its request only after it has changed the record.
    leaving = None
    with contextlib.suppress(errors.TpuctlError):
        leaving = read_request(store)
    record = discovery.with_record(session, ref).record
    if record and (record.tombstone or record.spec("tpu") is None):
        write_record_once(store, paths.cancel(request.number), Marker(now))
        _slice(session, record)
    resource = record.resource("tpu") if record else None
    if leaving and resource and leaving.asks(resource.name, now):
        write_record_once(store, paths.cancel(request.number), Marker(now))
        raise errors.NoCluster(
            f"Cluster {ref.name} cannot run a job.",
            cause=f"{leaving.who} is taking its TPU down.",
            remedy=f"When that is over, run `tpuctl up -n {ref.name} --size SIZE`.",
        )


def _hosts_simulated(session: Session, store: Store, record: ClusterRecord) -> bool:
    """The hosts know best: only the endpoint overrides may have been set here."""
    heard = (host for resource in record.resources for host in read_hosts(store, resource.name))
    return next((host.simulated for host in heard), session.settings.simulated)


def _goes_down(store: Store, record: ClusterRecord) -> bool:
    book = RunStore(store)
    requests = (book.request(state.number) for state in book.unfinished(record.first_run)[-1:])
    return any(request and request.down for request in requests)


def holding_off_idle(
    session: Session, ref: ClusterRef | None, on_event: OnEvent, *, needed: bool = True
) -> contextlib.AbstractContextManager[OnEvent]:
    """Keep the idle limit from expiring while code and data are on their way.

    If the slice is `needed`, the work is stopped should the cluster end all the same.
    """
    if not (ref and (record := ref.record) and record.limits.idle) or record.tombstone:
        return contextlib.nullcontext(on_event)
    store = session.store(ref.location)

    def renew() -> None:
        with contextlib.suppress(*() if needed else (errors.NoCluster,)):
            _hold_off_idle(session, store, record)

    return keepalive.keeping(renew, min(60.0, record.limits.idle / 4), session.clock, on_event)


def _hold_off_idle(session: Session, store: Store, record: ClusterRecord) -> None:
    now = session.clock.time()

    def expires_soon(activity: Activity) -> bool:
        due = deadlines(record, activity, now)
        return any(each.limit == "idle" and each.at < now + _STAGING_SECONDS for each in due)

    # Runs only put the limit off, so if it is far off without them they need not be read.
    if expires_soon(Activity()) and expires_soon(read_activity(store, record.first_run)):
        renewed = update_record(
            store,
            ClusterRecord,
            paths.CLUSTER,
            lambda r: r if r.tombstone else replace(r, limits=replace(r.limits, renewed_at=now)),
        )
        _slice(session, renewed or record.ended("its record is gone", now))
