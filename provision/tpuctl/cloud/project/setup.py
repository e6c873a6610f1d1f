"""The APIs that say, and change, how a project is set up."""

from dataclasses import dataclass, replace
from typing import Any

from tpuctl.cloud.compute.networks import NetworkApi
from tpuctl.cloud.project.iam import IamApi
from tpuctl.cloud.project.resource_manager import ProjectApi
from tpuctl.cloud.project.services import BillingApi, ServiceApi
from tpuctl.cloud.secrets import SecretApi
from tpuctl.cloud.transport.calls import Caller
from tpuctl.cloud.transport.plain import PlainApi
from tpuctl.protocol.endpoints import Endpoints


@dataclass(frozen=True)
class Setup:
    project: ProjectApi
    iam: IamApi
    services: ServiceApi
    billing: BillingApi
    networks: NetworkApi
    secrets: SecretApi

    @classmethod
    def of(cls, call: Caller, credentials: Any, endpoints: Endpoints) -> "Setup":
        # With a quota project these APIs would have to be enabled in it, which in a new project
        # they are not. `PlainApi` names one when Google asks for it.
        if getattr(credentials, "quota_project_id", None):
            credentials = credentials.with_quota_project(None)

        def api(name: str, root: str = "/v1") -> PlainApi:
            return PlainApi(replace(call, api=name), credentials, getattr(endpoints, name), root)

        return cls(
            ProjectApi(api("cloudresourcemanager")),
            IamApi(api("iam")),
            ServiceApi(api("serviceusage")),
            BillingApi(api("cloudbilling")),
            NetworkApi(api("compute", "/compute/v1")),
            SecretApi(api("secretmanager")),
        )
