"""What the checks are given: the planned cluster, and cached reads of the project."""

from dataclasses import dataclass, field

from tpuctl import errors
from tpuctl.cloud.compute.networks import Network, Route, Router, Subnetwork, project_in
from tpuctl.cloud.project.iam import Role
from tpuctl.cloud.project.policies import Grant
from tpuctl.cloud.project.resource_manager import ProjectInfo
from tpuctl.cloud.setup import Setup
from tpuctl.cloud.transport.json_api import name_in
from tpuctl.cluster.doctor.check import Finding
from tpuctl.cluster.doctor.network_names import no_such_subnetwork, only_subnetwork
from tpuctl.parallel import Once
from tpuctl.protocol.machine_spec import MachineSettings, Provisioner
from tpuctl.session import Session

NO_REGION = Finding("unknown", "This check needs a region.", "Add --zone or --region.")


@dataclass(frozen=True)
class Target:
    """What the checks need to know about the cluster."""

    region: str | None
    account: str | None
    settings: MachineSettings
    slice_provisioner: Provisioner | None
    hosts: int
    controller: bool
    name: str = ""

    @property
    def provisioners(self) -> tuple[Provisioner, ...]:
        own: tuple[Provisioner, ...] = ("instance",) if self.controller else ()
        return (self.slice_provisioner, *own) if self.slice_provisioner else own

    @property
    def from_compute(self) -> bool:
        return self.slice_provisioner in ("instance", "group")

    @property
    def machines(self) -> int:
        return self.hosts + self.controller


@dataclass(frozen=True)
class Context:
    """Each read is made once, by the first thread that wants it. A failure is kept too."""

    session: Session
    apis: Setup
    target: Target
    _once: Once = field(default_factory=Once)

    @property
    def project(self) -> str:
        return self.session.cloud.project

    @property
    def region(self) -> str:
        if self.target.region is None:
            raise errors.TpuctlError(NO_REGION.detail, cause="", remedy=NO_REGION.fix)
        return self.target.region

    @property
    def account(self) -> str:
        if self.target.account is None:
            raise errors.TpuctlError("The hosts' service account is unknown.", cause="", remedy="")
        return self.target.account

    def info(self) -> ProjectInfo:
        return self._once("project", self.apis.project.get)

    def grants(self) -> tuple[Grant, ...]:
        return self._once("grants", self.apis.project.grants)

    def role(self, name: str) -> Role | None:
        return self._once(name, lambda: self.apis.iam.role(name))

    def network_path(self) -> str:
        settings = self.target.settings
        if settings.subnetwork and not settings.network:
            return self.subnetwork().network
        return settings.network or f"projects/{self.project}/global/networks/default"

    def network(self) -> Network | None:
        path = self.network_path()
        return self._once("network", lambda: self.apis.networks.network(path))

    def subnetwork(self) -> Subnetwork:
        return self._once("subnetwork", self._subnetwork)

    def routers(self) -> tuple[Router, ...]:
        path, region = self.network_path(), self.region
        return self._once("routers", lambda: self.apis.networks.routers(path, region))

    def routes(self) -> tuple[Route, ...]:
        path = self.network_path()
        return self._once("routes", lambda: self.apis.networks.routes(path))

    def _subnetwork(self) -> Subnetwork:
        api = self.apis.networks
        if not (path := self.target.settings.subnetwork):
            # An automatic network names them after itself, so it seldom has to be read first.
            owner, name = project_in(self.network_path()), name_in(self.network_path())
            path = f"projects/{owner}/regions/{self.region}/subnetworks/{name}"
            guess = api.subnetwork(path)
            if guess and guess.network == self.network_path():
                return guess
            if network := self.network():
                path = only_subnetwork(api, network, self.region) or path
        if (found := api.subnetwork(path)) is None:
            raise no_such_subnetwork(path)
        return found
