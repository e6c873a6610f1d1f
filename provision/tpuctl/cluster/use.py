"""Whether logins or processes on the TPU keep a cluster from being idle."""

from dataclasses import replace

from tpuctl.cloud.project import Cloud
from tpuctl.errors import TpuctlError
from tpuctl.protocol.cluster import ClusterRecord, Intent
from tpuctl.protocol.hosts import GUEST_USE_KEY
from tpuctl.protocol.limits import Activity, Deadline, fallen
from tpuctl.protocol.store import Store
from tpuctl.protocol.use import latest, with_use
from tpuctl.resources.machines import Resource


class UseWatch:
    def __init__(self, cloud: Cloud, store: Store) -> None:
        self._cloud, self._store = cloud, store
        self._used_at = 0.0

    def ask(self, record: ClusterRecord, activity: Activity, now: float) -> Activity:
        def hearsay(intent: Intent) -> float:
            try:
                return latest(Resource(self._cloud, record, intent).said(GUEST_USE_KEY))
            except TpuctlError:
                # A policy may forbid guest attributes, and the limit must hold all the same.
                return 0.0

        return with_use(activity, self._store, record, now, hearsay)

    def fallen(self, record: ClusterRecord, activity: Activity, now: float) -> Deadline | None:
        """Asks only when the idle limit would fall by what it last heard."""
        activity = replace(activity, used_at=self._used_at)
        due = fallen(record, activity, now)
        if due is None or due.limit != "idle":
            return due
        activity = self.ask(record, activity, now)
        self._used_at = activity.used_at
        return fallen(record, activity, now)
