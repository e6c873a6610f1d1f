"""One project's APIs. Each client is imported on first use, to keep quick commands quick."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from requests.adapters import BaseAdapter

from tpuctl.cloud.auth.credentials import Login
from tpuctl.cloud.transport.calls import Caller
from tpuctl.cloud.transport.clock import GoogleClock
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.endpoints import Endpoints

if TYPE_CHECKING:
    from tpuctl.cloud.compute.groups import GroupApi
    from tpuctl.cloud.compute.instances import ComputeApi
    from tpuctl.cloud.project.setup import Setup
    from tpuctl.cloud.ssh.access import AccessApi
    from tpuctl.cloud.ssh.oslogin import OsLoginApi
    from tpuctl.cloud.storage.buckets import StorageApi
    from tpuctl.cloud.tpu.nodes import TpuApi
    from tpuctl.cloud.tpu.queued_resources import QueueApi

_GLANCE_SECONDS = 5.0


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
        """The address that Google takes the calls to come from, if it is known."""
        self.acting_as = login.acting_as
        self.account = login.account or "the access token's account"
        if login.acting_as:
            self.account = f"{login.acting_as} (impersonated by {self.account})"
        self._credentials, self._endpoints = login.credentials, endpoints
        self._adapter = adapter
        self.clock = GoogleClock(clock)
        # gcloud writes whichever project was current at log-in into the credentials file. Google
        # would then want the APIs enabled, and the account allowed, in that project too.
        if getattr(self._credentials, "quota_project_id", None) not in (None, project):
            self._credentials = self._credentials.with_quota_project(None)

    @cached_property
    def tpu(self) -> "TpuApi":
        from tpuctl.cloud.tpu.nodes import TpuApi

        return TpuApi(self._caller("tpu"), self._credentials, self._endpoints.tpu)

    @cached_property
    def compute(self) -> "ComputeApi":
        from tpuctl.cloud.compute.instances import ComputeApi

        return ComputeApi(self._caller("compute"), self._credentials, self._endpoints.compute)

    @cached_property
    def queue(self) -> "QueueApi":
        from tpuctl.cloud.tpu.queued_resources import QueueApi

        return QueueApi(self._caller("tpu"), self._credentials, self._endpoints.tpu)

    @cached_property
    def groups(self) -> "GroupApi":
        from tpuctl.cloud.compute.groups import GroupApi

        return GroupApi(self.compute.calls)

    @cached_property
    def storage(self) -> "StorageApi":
        from tpuctl.cloud.storage.buckets import StorageApi

        return StorageApi(self._caller("storage"), self._credentials, self._endpoints.storage)

    @cached_property
    def access(self) -> "AccessApi":
        from tpuctl.cloud.ssh.access import AccessApi

        return AccessApi(self._caller(""), self._credentials, self._endpoints)

    @cached_property
    def oslogin(self) -> "OsLoginApi":
        from tpuctl.cloud.ssh.oslogin import OsLoginApi

        return OsLoginApi(self._caller(""), self._credentials, self._endpoints)

    @cached_property
    def setup(self) -> "Setup":
        return self._setup(self._caller(""))

    @cached_property
    def glance(self) -> "Setup":
        """The same as `setup` with one short try, for answers that can be done without."""
        return self._setup(replace(self._caller(""), tries=1, timeout=_GLANCE_SECONDS))

    def _setup(self, call: Caller) -> "Setup":
        from tpuctl.cloud.project.setup import Setup

        return Setup.of(call, self._credentials, self._endpoints)

    def _caller(self, api: str) -> Caller:
        return Caller(api, self.project, self.account, self.clock, self._adapter)
