"""`Cloud`: all of Google's APIs, for one account and project.

Most are imported on first use, because the quick commands need few of them.
"""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from requests.adapters import BaseAdapter

from tpuctl.cloud.auth.credentials import Login
from tpuctl.cloud.storage.buckets import StorageApi
from tpuctl.cloud.transport.clock import GoogleClock
from tpuctl.cloud.transport.connection import Connection
from tpuctl.cloud.transport.json_api import JsonApi
from tpuctl.cloud.transport.retry import Caller
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.endpoints import Endpoints
from tpuctl.protocol.machine_spec import Provisioner

if TYPE_CHECKING:
    from tpuctl.cloud.compute.groups import GroupApi
    from tpuctl.cloud.compute.instances import ComputeApi
    from tpuctl.cloud.setup import Setup
    from tpuctl.cloud.ssh.oslogin import OsLoginApi
    from tpuctl.cloud.tpu.nodes import TpuApi
    from tpuctl.cloud.tpu.queued_resources import QueueApi

_BEST_EFFORT_SECONDS = 5.0


class Cloud:
    def __init__(
        self,
        project: str,
        login: Login,
        endpoints: Endpoints,
        clock: Clock,
        adapter: BaseAdapter | None = None,
    ) -> None:
        self.project = project
        self.principal = (login.acting_as or login.account or "").lower() or None
        """The email address that Google sees as the caller, if it is known."""
        self.acting_as = login.acting_as
        self.account = login.account or "the access token's account"
        if login.acting_as:
            self.account = f"{login.acting_as} (impersonated by {self.account})"
        self.clock, credentials = GoogleClock(clock), login.credentials
        # gcloud writes whichever project was current at login into the credentials file. Google
        # would then want the APIs enabled, and the account allowed, in that project too.
        if getattr(credentials, "quota_project_id", None) not in (None, project):
            credentials = credentials.with_quota_project(None)
        self._connection = Connection(credentials, endpoints, adapter)
        self._call = Caller("", project, self.account, self.clock)
        self.storage = StorageApi(self.api("storage"))

    def api(self, name: str) -> JsonApi:
        return JsonApi(replace(self._call, api=name), self._connection)

    def hosts_api(self, provisioner: Provisioner) -> "TpuApi | ComputeApi":
        """The API that has such a machine's hosts and operations."""
        return self.tpu if provisioner in ("node", "queued", "adopted") else self.compute

    @cached_property
    def tpu(self) -> "TpuApi":
        from tpuctl.cloud.tpu.nodes import TpuApi

        return TpuApi(self.api("tpu"))

    @cached_property
    def queue(self) -> "QueueApi":
        from tpuctl.cloud.tpu.queued_resources import QueueApi

        return QueueApi(self.tpu)

    @cached_property
    def compute(self) -> "ComputeApi":
        from tpuctl.cloud.compute.instances import ComputeApi

        return ComputeApi(self.api("compute"))

    @cached_property
    def groups(self) -> "GroupApi":
        from tpuctl.cloud.compute.groups import GroupApi

        return GroupApi(self.compute.calls)

    @cached_property
    def oslogin(self) -> "OsLoginApi":
        from tpuctl.cloud.ssh.oslogin import OsLoginApi

        return OsLoginApi(self.api("oslogin"))

    @cached_property
    def setup(self) -> "Setup":
        return self._setup(self._call)

    @cached_property
    def best_effort(self) -> "Setup":
        """Like `setup` with one short try, for answers that are not essential."""
        return self._setup(replace(self._call, tries=1, timeout=_BEST_EFFORT_SECONDS))

    def _setup(self, call: Caller) -> "Setup":
        from tpuctl.cloud.setup import Setup

        return Setup(call, self._connection)
