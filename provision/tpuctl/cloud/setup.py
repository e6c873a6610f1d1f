"""The APIs that read and change how a project is set up, in one object."""

from dataclasses import replace

from tpuctl.cloud.compute.networks import NetworkApi
from tpuctl.cloud.project.iam import IamApi
from tpuctl.cloud.project.resource_manager import ProjectApi
from tpuctl.cloud.project.services import BillingApi, ServiceApi
from tpuctl.cloud.secrets import SecretApi
from tpuctl.cloud.transport.connection import Connection
from tpuctl.cloud.transport.json_api import JsonApi
from tpuctl.cloud.transport.retry import Caller


class Setup:
    def __init__(self, call: Caller, connection: Connection) -> None:
        # With a quota project these APIs would have to be enabled in it, which in a new project
        # they are not. `JsonApi` names one when Google asks for it.
        if getattr(connection.credentials, "quota_project_id", None):
            credentials = connection.credentials.with_quota_project(None)
            connection = replace(connection, credentials=credentials)

        def api(name: str) -> JsonApi:
            return JsonApi(replace(call, api=name), connection)

        self.project = ProjectApi(api("cloudresourcemanager"))
        self.iam = IamApi(api("iam"))
        self.services = ServiceApi(api("serviceusage"))
        self.billing = BillingApi(api("cloudbilling"))
        self.networks = NetworkApi(api("compute"))
        self.secrets = SecretApi(api("secretmanager"))
