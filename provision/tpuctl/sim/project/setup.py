"""`Simulator.setup`: arranges the project's services, policies, accounts, secrets and networks."""

from collections.abc import Iterable, Mapping

from tpuctl.sim.core import validation
from tpuctl.sim.core.call import Handler, last_segment
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError
from tpuctl.sim.core.ids import HOST_PROJECT, PROJECT
from tpuctl.sim.core.zones import REGIONS
from tpuctl.sim.gateway.schema import check_resource
from tpuctl.sim.iam.auth import DEFAULT_SERVICE_ACCOUNT, Account, Iam, member_of
from tpuctl.sim.iam.custom_roles import CustomRoles
from tpuctl.sim.iam.policy import Grant
from tpuctl.sim.iam.service_accounts import ServiceAccounts, email_of
from tpuctl.sim.project.networks import DefaultRoute, Nat, Network, Subnetwork
from tpuctl.sim.project.resource_manager import ResourceManager
from tpuctl.sim.project.service_usage import ENABLED_BY_DEFAULT, TITLES, ServiceUsage
from tpuctl.sim.secrets import Secrets


class Setup:
    """Changes apply at once. An unknown name raises LookupError, and other mistakes ValueError."""

    host_project = HOST_PROJECT

    def __init__(self, cloud: Cloud, iam: Iam, secrets: Secrets) -> None:
        self._cloud = cloud
        self._iam = iam
        self._secrets = secrets
        self._networks = cloud.networks
        self._compute_is_new = False
        self._wants_default_network = True

    def handlers(self) -> dict[str, Handler]:
        """Those of the APIs that arrange the project. Each call's name begins with its API's."""
        cloud, iam = self._cloud, self._iam
        return (
            ResourceManager(cloud, iam).handlers()
            | ServiceUsage(cloud, iam, self._enabled).handlers()
            | ServiceAccounts(cloud, iam).handlers()
            | CustomRoles(cloud, iam).handlers()
            | self._secrets.handlers()
        )

    # Services and constraints

    def new_project(self) -> None:
        """Reset to a new project in a new organization, with billing and an owner."""
        with self._cloud.locked():
            self._cloud.disabled_services |= TITLES.keys() - ENABLED_BY_DEFAULT
            self._iam.set_roles(DEFAULT_SERVICE_ACCOUNT, [])
            del self._iam.accounts[DEFAULT_SERVICE_ACCOUNT]
            self._drop_default_network()
            self._compute_is_new = True

    def enable_service(self, service: str) -> None:
        if service not in TITLES:
            raise LookupError(f"{service} is not simulated.")
        with self._cloud.locked():
            self._cloud.disabled_services.discard(service)
            self._enabled(service)

    def forbid_external_ips(self) -> None:
        self._networks.external_ips_allowed = False

    def require_shielded_vms(self) -> None:
        self._cloud.shielded_vms_required = True

    def require_os_login(self) -> None:
        self._cloud.os_login_required = True

    def disable_guest_attributes(self) -> None:
        self._cloud.guest_attributes_allowed = False

    def set_project_metadata(self, metadata: Mapping[str, str]) -> None:
        """Replace the project's `commonInstanceMetadata`."""
        if problem := validation.metadata_problem(metadata):
            raise ValueError(problem)
        self._cloud.common_metadata = dict(metadata)

    # Accounts

    def add_service_account(
        self, name: str, roles: Iterable[str] = (), *, disabled: bool = False
    ) -> str:
        """Create or change an account, given its ID or email. Returns the email."""
        email = name if "@" in name else email_of(name)
        with self._cloud.locked():
            self._iam.set_roles(email, roles)
            self._iam.accounts[email].disabled = disabled
        return email

    def grant_on_account(self, account: str, member: str, role: str) -> None:
        """`member` is an email, with or without its `user:` or `serviceAccount:`."""
        with self._cloud.locked():
            if not self._iam.has_role(role):
                raise ValueError(f"The simulator does not know {role}.")
            grant = Grant(role, member if ":" in member else member_of(member))
            self._iam.accounts[account if "@" in account else email_of(account)].policy.add(grant)

    # Secrets

    def add_secret(self, name: str, value: str | bytes) -> None:
        """Add a version, and first the secret if it is new. Nobody is granted access to it."""
        secrets, automatic = self._secrets, {"replication": {"automatic": dict[str, str]()}}
        with self._cloud.locked():
            try:
                secret = secrets.by_id.get(name) or secrets.create(name, automatic)
                secrets.add_version(secret, value.encode() if isinstance(value, str) else value)
            except ApiError as error:
                raise ValueError(error.message) from error

    # Networks, which are named in short or in full

    def add_network(
        self, name: str, *, auto: bool = False, default_route: DefaultRoute = "internet"
    ) -> str:
        """It has no firewall rule and, unless `auto`, no subnetwork. Return its path."""
        with self._cloud.locked():
            network = self._networks.add(name, auto=auto)
            network.default_route = default_route
            return network.path

    def add_subnetwork(
        self,
        name: str,
        network: str,
        region: str,
        *,
        private_access: bool = False,
        purpose: str = "PRIVATE",
    ) -> str:
        _check_region(region)
        check_resource("compute", "Subnetwork", {"purpose": purpose})
        with self._cloud.locked():
            subnetwork = self._network(network).add_subnetwork(name, region)
            subnetwork.private_access, subnetwork.purpose = private_access, purpose
            return subnetwork.path

    def share_network(
        self, name: str, region: str, *, users: Iterable[str] = (), private_access: bool = False
    ) -> str:
        """Share a host project's network, with one subnetwork of that name, whose path is returned.

        `users` are the emails that get roles/compute.networkUser in the host project.
        """
        _check_region(region)
        with self._cloud.locked():
            self._networks.host_users.update(users)
            network = self._networks.add(name, auto=False, project=HOST_PROJECT)
        return self.add_subnetwork(name, network.path, region, private_access=private_access)

    def set_private_access(self, subnetwork: str, region: str, on: bool = True) -> None:
        with self._cloud.locked():
            self._subnetwork(subnetwork, region).private_access = on

    def add_nat(self, network: str, region: str, *, subnetworks: Iterable[str] = ()) -> None:
        """Add a router with Cloud NAT, for these subnetworks or else for all of the region's."""
        _check_region(region)
        with self._cloud.locked():
            paths = tuple(self._subnetwork(name, region).path for name in subnetworks)
            self._network(network).nats.append(Nat(region, paths))

    def add_firewall(self, name: str, network: str, **fields: object) -> None:
        """`fields` are the API's own. The rule is listed, but it stops no traffic."""
        check_resource("compute", "Firewall", fields)
        with self._cloud.locked():
            self._network(network).firewalls[name] = fields

    def remove_default_network(self) -> None:
        """In a new project, this also prevents its creation."""
        with self._cloud.locked():
            self._wants_default_network = False
            self._drop_default_network()

    def _enabled(self, service: str) -> None:
        if service == "compute.googleapis.com" and self._compute_is_new:
            self._compute_is_new = False
            self._cloud.disabled_services.discard("oslogin.googleapis.com")
            self._iam.accounts.setdefault(DEFAULT_SERVICE_ACCOUNT, Account(DEFAULT_SERVICE_ACCOUNT))
            if self._wants_default_network:
                self._networks.add_default(private_access=False)

    def _drop_default_network(self) -> None:
        self._networks.by_path.pop(f"projects/{PROJECT}/global/networks/default", None)

    def _network(self, name: str) -> Network:
        for path, network in self._networks.by_path.items():
            if name in (path, last_segment(path)):
                return network
        raise LookupError(f"There is no network named {name}.")

    def _subnetwork(self, name: str, region: str) -> Subnetwork:
        for network in self._networks.by_path.values():
            for path, subnetwork in network.subnetworks.items():
                if name in (path, last_segment(path)) and subnetwork.region == region:
                    return subnetwork
        raise LookupError(f"There is no subnetwork named {name} in {region}.")


def _check_region(region: str) -> None:
    if region not in REGIONS:
        raise ValueError(f"The simulator has no region {region}.")
