"""Plans a run: checks a prepared job against its cluster, and changes nothing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tpuctl import errors
from tpuctl.catalog import runtimes
from tpuctl.catalog.sizes import size_named
from tpuctl.cluster import egress, lookup
from tpuctl.cluster.buckets import check as buckets
from tpuctl.cluster.integrity import Integrity
from tpuctl.cluster.lookup import ClusterRef
from tpuctl.cluster.packages import PackagePlan
from tpuctl.cluster.runs import multislice, resume, submitters
from tpuctl.cluster.runs.prepare import PreparedJob
from tpuctl.cluster.runs.readiness import require_tpu
from tpuctl.cluster.secrets import detected
from tpuctl.cluster.secrets import stage as secrets
from tpuctl.config.limit_change import powerless
from tpuctl.jobspec import orbax, work_folder
from tpuctl.jobspec.buckets import uses
from tpuctl.jobspec.job import Job
from tpuctl.parallel import ahead
from tpuctl.protocol.adoption import adopted_by
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.protocol.runs.records import Framework
from tpuctl.protocol.runs.store import RunStore
from tpuctl.runs.code_upload import is_stored
from tpuctl.session import Session
from tpuctl.units import count

INHERITS_DOWN = "An earlier run has --down, so the cluster is deleted after this run."


@dataclass(frozen=True)
class Plan:
    ref: ClusterRef
    record: ClusterRecord
    prepared: PreparedJob
    spec: MachineSpec
    framework: Framework
    hosts: int
    worker: int | None
    """The one host that runs the job, or None for all of them."""
    resumes: resume.EarlierRun | None
    secrets: tuple[secrets.SecretsPlan, ...]
    bucket_access: buckets.AccessPlan
    packages: PackagePlan
    code_is_new: bool
    """The bucket did not have it. If it did, that may no longer be so."""
    down: bool
    warnings: tuple[str, ...]
    needs_consent: tuple[str, ...]


def plan_run(
    session: Session,
    ref: ClusterRef,
    prepared: PreparedJob,
    *,
    bucket_access: buckets.AccessPlan | None = None,
    packages: PackagePlan | None = None,
    variants: Sequence[Job] = (),
) -> Plan:
    """`launch` passes `bucket_access` and `packages`, which it planned before it ran `up`.

    `variants` are the job with a sweep's other values, whose buckets are checked too.
    """
    store, job = session.store(ref.location), prepared.job
    code_is_stored = ahead(partial(is_stored, store, prepared.bundle))
    record, spec, ends_with_down = _read_cluster(session, ref)
    framework = prepared.framework or runtimes.framework_of(spec)
    runtimes.require_fit(framework, spec, job.envs)
    worker = _single_worker(prepared.worker, spec, framework)
    experimental = multislice.check(record, prepared.slices, framework)
    hosts = spec.hosts * prepared.slices if worker is None else 1
    resumes = resume.find(session, ref, ref.name, prepared.resume) if prepared.resume else None
    secret_plans = (
        secrets.plan(prepared.with_secret_values(session), ref, record, job.secrets),
        detected.plan(session, ref, record, prepared.detected_secrets),
    )
    prepared = replace(prepared, data=prepared.data.resolve(store))
    warnings = [*job.warnings, *(warning for each in secret_plans for warning in each.warnings)]
    warnings += orbax.warnings(job, prepared.bundle, hosts) + runtimes.warnings(spec) + experimental
    warnings += work_folder.warnings(job, prepared.bundle, len(record.tpu_specs))
    if resume_bucket := resumes.bucket_outside(ref) if resumes else None:
        warnings.append(f"{record.service_account} will get read access to gs://{resume_bucket}.")
    if bucket_access is None:
        used = _merged(use for each in (job, *variants) for use in uses.find(each, prepared.bundle))
        located = buckets.locate(session, used, ref.location.bucket)
        bucket_access = check_buckets(session, record, prepared, located, resume_bucket)
    # A job can edit the record, so verify it before it makes us grant a role or fetch packages.
    machines = record.settings
    if resume_bucket or bucket_access.grants or machines.pip_index_url or machines.internal_ips:
        Integrity.of(session, ref).require(record)
    billing = any(tpu.reported for tpu in record.tpus)
    packages = packages or PackagePlan.of(
        session, record, job, prepared.deps, framework, billing=billing
    )
    warnings += [*bucket_access.warnings, *packages.warnings]
    if (size := job.resources.get("size")) and size_named(size).name != spec.machine:
        warnings.append(f"The job asks for a {size}, but runs on this cluster's {spec.machine}.")
    if prepared.down and not record.can_delete_itself:
        raise powerless(record)
    if inherits_down := not prepared.down and ends_with_down:
        warnings.append(INHERITS_DOWN)
    if (prepared.down or inherits_down) and (adopted := adopted_by(record)):
        warnings.append(f"After the run, {adopted.still_bills}")
    if prepared.down:
        unfinished = [state.number for state in RunStore(store).unfinished(record.first_run)]
        theirs, fate = submitters.of_others(session, ref, unfinished), "--down waits for that"
        warnings += submitters.would_end(session, ref, theirs, fate)
    return Plan(
        ref=ref,
        record=record,
        prepared=prepared,
        spec=spec,
        framework=framework,
        hosts=hosts,
        worker=worker,
        resumes=resumes,
        secrets=secret_plans,
        bucket_access=bucket_access,
        packages=packages,
        code_is_new=not code_is_stored(),
        down=prepared.down or inherits_down,
        warnings=tuple(warnings),
        needs_consent=(
            *(text + " --down deletes it." * prepared.down for text in ref.owner_warnings(session)),
            *(resumes.ref.owner_warnings(session) if resumes and resume_bucket else ()),
            *bucket_access.needs_consent,
        ),
    )


def _read_cluster(session: Session, ref: ClusterRef) -> tuple[ClusterRecord, MachineSpec, bool]:
    """Its current record, its TPU, and whether its queue ends with --down."""
    runs = RunStore(session.store(ref.location))

    def start_checks(record: ClusterRecord) -> tuple[Callable[[], MachineSpec], Callable[[], bool]]:
        spec = ahead(partial(require_tpu, session, record))
        return spec, ahead(partial(_queue_ends_with_down, runs, record))

    # The record is nearly always as it was, so what depends on it is read at the same time.
    early = start_checks(ref.record) if ref.record else None
    record = lookup.with_record(session, ref).require_record()
    lookup.require_current(record)
    spec, ends_with_down = early if early and record == ref.record else start_checks(record)
    return record, spec(), ends_with_down()


def check_buckets(
    session: Session,
    record: ClusterRecord,
    prepared: PreparedJob,
    located: Sequence[buckets.LocatedBucket],
    resume_bucket: str | None,
) -> buckets.AccessPlan:
    """Check the job's own buckets, and the region of the one that it resumes from."""
    account, region = record.service_account, record.region
    allow_egress, check_access = prepared.allow_egress, prepared.check_access
    plan = buckets.check(
        session, located, account, region, allow_egress=allow_egress, check_access=check_access
    )
    names = [resume_bucket] if resume_bucket and not allow_egress else []
    return replace(plan, warnings=(*plan.warnings, *egress.check_names(session, names, region)))


def _queue_ends_with_down(runs: RunStore, record: ClusterRecord) -> bool:
    """Whether runs are unfinished, and the last has --down. A run behind it inherits that."""
    listed = runs.listed(record.first_run)
    return bool(
        listed and runs.summary(listed[max(listed)]).down and runs.unfinished(record.first_run)
    )


def _merged(found: Iterable[uses.BucketUse]) -> list[uses.BucketUse]:
    """One for each bucket, with every permission that is needed on it."""
    merged: dict[str, uses.BucketUse] = {}
    for use in found:
        first = merged.get(use.name, use)
        certain = use if first.source == "unused" else first
        merged[use.name] = replace(certain, permissions=first.permissions | use.permissions)
    return list(merged.values())


def _single_worker(worker: int | None, spec: MachineSpec, framework: str) -> int | None:
    """Validate --worker. None if the run uses the whole slice."""
    if worker is not None and worker not in range(spec.hosts):
        raise errors.BadInput(
            f"There is no worker {worker!r}.",
            cause=f"A {spec.machine} has {count(spec.hosts, 'host')}, numbered from 0.",
            remedy="Give one of those numbers, or omit --worker to run on all hosts.",
        )
    if worker is not None and spec.hosts > 1 and framework == "tensorflow":
        raise errors.BadInput(
            "A TensorFlow job cannot run on one host of a pod.",
            cause="TensorFlow's pod runtime uses the chips of every host.",
            remedy="Omit --worker, or create a cluster with one host.",
        )
    return worker if spec.hosts > 1 else None
