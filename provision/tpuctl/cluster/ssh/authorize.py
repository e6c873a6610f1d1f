"""Gets tpuctl's key onto a machine: in its own metadata, or in the account's OS Login profile."""

from dataclasses import dataclass

from tpuctl import errors
from tpuctl.cloud.ssh import oslogin
from tpuctl.cloud.ssh.access import Server
from tpuctl.cloud.ssh.metadata_keys import USER, with_keys
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import Once, aside
from tpuctl.session import Session
from tpuctl.ssh.target import Login, Unreachable

_SPREAD_SECONDS = 90.0
# The key is listed, but perhaps only since a moment ago: an editor opens several connections.
_LISTED_SECONDS = 30.0
_CONTEND_SECONDS = 180.0
_PAUSE_SECONDS = 2.0

_METADATA_REMEDY = (
    "Google's guest agent installs it. Try again in a minute; "
    "if that fails the host's disk may be full, or OS Login forced on it."
)
_OS_LOGIN_REMEDY = (
    "With OS Login, the account needs roles/compute.osAdminLogin (or osLogin) on the project, "
    "roles/iam.serviceAccountUser on the hosts' service account and, if it is from another "
    "organisation, roles/compute.osLoginExternalUser. Two-step verification is not supported."
)


@dataclass(frozen=True)
class Enrolment:
    session: Session
    key: str
    once: Once
    on_event: OnEvent

    def at(self, server: Server) -> Login:
        return self.once(("login", server.id), lambda: self._enrol(server))

    def _enrol(self, server: Server) -> Login:
        if server.metadata is None:
            server = self._again(server)
        on, required = oslogin.switch(server.metadata or {}), False
        if on is None:
            on, required = self.once("project", self._project_setting)
        if on or required:
            user = self.once("import", self._import)
            # The policy alone may not have reached a machine in a project older than itself.
            return Login((user,) if on else (user, USER), _LISTED_SECONDS, _OS_LOGIN_REMEDY)
        added = self._add(server)
        return Login((USER,), _SPREAD_SECONDS if added else _LISTED_SECONDS, _METADATA_REMEDY)

    def _project_setting(self) -> tuple[bool | None, bool]:
        cloud = self.session.cloud
        required = aside(lambda: cloud.oslogin.enforced(oslogin.REQUIRE_OS_LOGIN))
        try:
            on = oslogin.switch(cloud.access.project_metadata())
        except errors.SetupError:
            # Someone with rights to TPUs alone may well get in by a key in the metadata.
            on = None
        return on, required.result()

    def _import(self) -> str:
        cloud = self.session.cloud
        user = cloud.oslogin.import_key(cloud.principal, self.key)
        note = f"The hosts use OS Login, so you are {user} there. Jobs run as {USER}."
        self.on_event(Event("ssh", note, "note"))
        return user

    def _add(self, server: Server) -> bool:
        """Return whether the key was missing."""
        clock, missing = self.session.clock, False
        deadline = clock.time() + _CONTEND_SECONDS
        line = f"{self.key} {self.session.owner}"
        # A node has no fingerprint, so a write from an old read would undo a rival's, and a
        # rival's can undo ours. Hence a read just before, and another after.
        if server.kind == "node" and with_keys(server.metadata or {}, [line]) != server.metadata:
            server = self._again(server)
        while (wanted := with_keys(server.metadata or {}, [line])) != server.metadata:
            if clock.time() > deadline:
                raise errors.Conflict(
                    f"Could not add your SSH key to {server.name}.",
                    cause=f"It stayed busy with other changes, and is {server.state}.",
                    remedy="Try again in a minute.",
                )
            missing = True
            self.once("adding", lambda: self.on_event(Event("ssh", "adding your key to the hosts")))
            try:
                with self.once.slots:
                    self.session.cloud.access.set_metadata(server, wanted)
            except (errors.Conflict, errors.Unavailable):
                clock.sleep(_PAUSE_SECONDS)
            server = self._again(server)
        return missing

    def _again(self, server: Server) -> Server:
        with self.once.slots:
            found = self.session.cloud.access.get(server.kind, server.zone, server.name)
        if found is None:
            raise Unreachable(
                f"{server.name} is gone.",
                cause="It was there a moment ago.",
                remedy="`tpuctl status` shows what became of it.",
            )
        return found
