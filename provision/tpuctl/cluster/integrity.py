"""Verifies the record's checksums, so that a job cannot use it to abuse the user's credentials.

Before a laptop makes a machine, grants a role or posts a notification because the record says so,
it looks for that part's checksum in the bucket's labels. `up` puts it there before it writes the
record. The controller does not look, since it can do no more than a job can.
"""

import contextlib
from dataclasses import replace
from pathlib import Path

from tpuctl import errors
from tpuctl.cloud.models import BucketInfo
from tpuctl.cluster.lookup import Cache, ClusterRef
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location, read_record
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.resources import bucket, checksums
from tpuctl.resources.checksums import Labels
from tpuctl.session import Session


class Integrity:
    def __init__(
        self, session: Session, location: Location, info: BucketInfo | None = None
    ) -> None:
        """`info` saves a call. It must be of a bucket that is the project's, or that was named."""
        self._session, self._location = session, location
        self._known: Labels = dict(info.labels) if info else {}
        self._pending: Labels = {}

    @classmethod
    def of(cls, session: Session, ref: ClusterRef) -> "Integrity":
        return cls(session, ref.location, ref.bucket)

    def require(self, record: ClusterRecord, *, any_count: bool = False) -> None:
        """Raise unless its account, its settings and its machines are as a person asked.

        `any_count` is for a command that sets the number of slices itself.
        """
        placed = all(
            resource.zone in spec.zones and resource.provisioner == spec.provisioner
            for resource in record.resources
            if not resource.retired and (spec := record.spec(resource.slice_id))
        )
        if not (placed and self._has(checksums.of_record(record, self._location, any_count=True))):
            raise self._error(record)
        if not (any_count or self._has(checksums.of_record(record, self._location))):
            raise errors.SetupError(
                f"The number of slices of cluster {record.name} cannot be trusted.",
                cause=f"Its record says {len(record.tpu_specs)}. Either two commands changed that "
                "at once, or a job did.",
                remedy=f"Run `tpuctl up -n {record.name} --slices N` to set it again.",
            )

    def notifiable(self, record: ClusterRecord) -> ClusterRecord:
        """The record, without its notification URL unless the user set that."""
        wanted = checksums.of_notify(record, self._location)
        if self._has(wanted):
            return record
        # The first release made no checksums, and a job cannot remove those of a later one.
        unchecked = record.outdated and bucket.is_own(self._location)
        before = unchecked and not checksums.at(self._known, self._location)
        return record if before else replace(record, notify=None)

    def approve(self, labels: Labels, *, stored: bool = False) -> bool:
        """Call it before the record is written. `stored` says that a new bucket came with them.

        Returns False if only this laptop could store them.
        """
        if stored:
            self._pending |= labels
            self._known |= labels
        elif not self._has(labels):
            self._pending |= labels
            try:
                self._session.cloud.storage.label(self._location.bucket, labels)
            except (errors.PermissionDenied, errors.Rejected):
                if bucket.is_own(self._location):
                    raise
                self._store_locally(labels)
                return False
            finally:
                self._known |= labels
        return True

    def remove_stale(self, record: ClusterRecord) -> None:
        """Once the record is written: withdraw earlier approvals, which a job could replay."""
        location, notify = self._location, checksums.of_notify(record, self._location)
        current = checksums.of_record(record, location)
        current |= notify if notify.keys() <= self._known.keys() else {}
        written = {key: value for key, value in self._pending.items() if key in current}
        # If the new slice never comes, `up` without a size asks for the last one again.
        former, count = record.status("tpu").former, record.status("tpu").former_slices
        kept = self._pending | (
            checksums.of_spec(record, location, former, count) if former else {}
        )

        def stale(labels: Labels) -> Labels:
            found = checksums.superseded(labels, location, current, record.id)
            return {key: value for key, value in found.items() if key not in kept}

        if not (written or stale(self._known)):
            return
        # The labels first: if the cluster lives after that, none of them is a successor's.
        labels = self._read()
        if self._is_live(record):
            # Another `up` that briefly had the name may have removed ours.
            lost = {key: value for key, value in written.items() if key not in labels}
            self._change(labels, lost, stale(labels | self._local()))
        self._pending = {k: v for k, v in self._pending.items() if k not in written}
        withdrawn = stale(self._known)
        self._known = {k: v for k, v in self._known.items() if k not in withdrawn}

    def withdraw(self, cluster_id: str) -> None:
        """For a bucket that outlives the cluster. The next `up` there removes what this cannot."""
        with contextlib.suppress(errors.TpuctlError):
            labels = self._read()
            ours = checksums.at(labels | self._local(), self._location, cluster_id)
            self._change(labels, {}, ours)

    def _is_live(self, record: ClusterRecord) -> bool:
        now = read_record(self._session.store(self._location), ClusterRecord, paths.CLUSTER)
        return now is not None and now.id == record.id and not now.tombstone

    def _has(self, wanted: Labels) -> bool:
        if not wanted.keys() <= self._known.keys():
            self._known |= self._local() | self._read()
        return wanted.keys() <= self._known.keys()

    def _change(self, labels: Labels, added: Labels, removed: Labels) -> None:
        for key in removed:
            with contextlib.suppress(OSError):
                (self._folder / key).unlink()
        if change := added | {key: None for key in removed if key in labels}:
            with contextlib.suppress(errors.PermissionDenied, errors.Rejected):
                self._session.cloud.storage.label(self._location.bucket, change)

    def _read(self) -> Labels:
        """A job can make a machine that points to someone else's bucket, with any labels."""
        storage, name = self._session.cloud.storage, self._location.bucket
        named = any(each.location == self._location for each in Cache(self._session).all())
        if bucket.is_own(self._location):
            found = list(storage.list(name))
        else:
            try:
                found = list(filter(None, [storage.get(name)]) if named else storage.list(name))
            except errors.PermissionDenied:
                found = []
        return next((dict(info.labels) for info in found if info.name == name), {})

    @property
    def _folder(self) -> Path:
        return self._session.settings.home / "checksums"

    def _local(self) -> Labels:
        with contextlib.suppress(OSError):
            return {file.name: file.read_text() for file in self._folder.iterdir()}
        return {}

    def _store_locally(self, labels: Labels) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            for key, value in labels.items():
                (self._folder / key).write_text(value)

    def _error(self, record: ClusterRecord) -> errors.TpuctlError:
        if not self._is_live(record):
            remedy = f"`tpuctl up -n {record.name} --size SIZE` creates a new one."
            return errors.NoCluster(f"Cluster {record.name} has ended.", cause="", remedy=remedy)
        cause = (
            f"{self._location.url(paths.CLUSTER)} does not match the checksums that `up` put in "
            "the bucket's labels. A job may have changed it, so tpuctl will not create machines "
            "or grant roles for this cluster."
        )
        remedy = f"Run `tpuctl down -n {record.name}`, which keeps your files, then `up` again."
        if not bucket.is_own(self._location):
            remedy += (
                " If the bucket is in another project, first try `up` with its --bucket. If it "
                "could not be labeled, use the computer that created the cluster."
            )
        problem = f"The record of cluster {record.name} cannot be trusted."
        return errors.SetupError(problem, cause=cause, remedy=remedy)
