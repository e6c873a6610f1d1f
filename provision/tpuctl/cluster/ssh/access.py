"""Tells SSH connections, from the cloud, where to go, whom to believe and who to be."""

from collections.abc import Iterable
from dataclasses import replace

from tpuctl import errors
from tpuctl.cluster.ssh.authorize import Enrolment
from tpuctl.cluster.ssh.endpoints import Whereabouts, stopped
from tpuctl.cluster.ssh.host_keys import HostKeys
from tpuctl.events import Event, OnEvent
from tpuctl.parallel import Once
from tpuctl.protocol.hosts import SSH_PORT
from tpuctl.session import Session
from tpuctl.ssh import iap
from tpuctl.ssh.identity import identity
from tpuctl.ssh.known import Known
from tpuctl.ssh.target import Login, Program, Target, WrongHostKey


class SshAccess:
    """A `hosts.target.Gate` for one command: it asks Google each question at most once."""

    def __init__(self, session: Session, where: Whereabouts, on_event: OnEvent) -> None:
        self._session, self._where, self._on_event = session, where, on_event
        self._once, home = Once(), session.settings.home
        self.identity = identity(home)
        file = f"{where.record.name}.{where.resource.role}.json"
        self.known = Known(home / "ssh" / session.cloud.project / file, where.resource.name)
        self._keys = HostKeys(session, self.known, self._once, on_event)
        self._enrolment = Enrolment(session, self.identity.public, self._once, on_event)

    def targets(self, workers: Iterable[int], *, internal: bool, through_iap: bool) -> list[Target]:
        targets = [self._target(worker, internal, through_iap) for worker in workers]
        seats = self._where.seats
        if guessed := [str(t.worker) for t in targets if not t.problem and seats[t.worker].guessed]:
            warning = (
                f"No agent has reported as worker {', '.join(guessed)}. The VMs that are left "
                "are numbered by name, which may not be how the TPU numbers them."
            )
            self._on_event(Event("ssh", warning, "warning"))
        return targets

    def host_keys(self, target: Target, *, fresh: bool) -> tuple[str, ...]:
        return self._keys.of(self._where.seats[target.worker], fresh=fresh)

    def login(self, target: Target, *, fresh: bool) -> Login:
        seat = self._where.seats[target.worker]
        pin = self.known.get(seat.machine)
        if not fresh and pin.user and pin.account == self._session.cloud.account:
            return Login((pin.user,))
        return self._enrolment.at(seat.server)

    def tunnel(self, target: Target) -> Program:
        seat, cloud = self._where.seats[target.worker], self._session.cloud
        instance = seat.instance or self.known.get(seat.machine).instance
        place = iap.Place(cloud.project, seat.server.zone, instance, target.port)
        return iap.program(self._session.settings.environment, place, cloud.acting_as)

    def admitted(self, target: Target, user: str, host_key: str) -> None:
        machine = self._where.seats[target.worker].machine
        self.known.remember(machine, self._session.cloud.account, user)
        if not self.known.get(machine).keys:
            self.known.pin(machine, (host_key,))
            self.known.save()

    def mismatch(self, target: Target) -> errors.TpuctlError:
        return WrongHostKey(
            f"Refused to log in to {target.title}.",
            cause="What answered showed a host key that is not this machine's. Its address may "
            "have passed to another machine, or the connection may be intercepted.",
            remedy="Try again, or add --tunnel-through-iap. If the key was trusted on first use "
            f"and Google has since repaired the host, delete {self.known.path}.",
        )

    def absence(self, target: Target) -> errors.TpuctlError | None:
        server, where = self._where.seats[target.worker].server, self._where

        def look() -> errors.TpuctlError | None:
            try:
                with self._once.slots:
                    now = self._session.cloud.access.get(server.kind, server.zone, server.name)
            except errors.TpuctlError:
                return None
            return stopped(where.record, where.resource.role, now)

        # Hosts that fail together share an answer, but it must not outlive the moment.
        return self._once(("absence", server.id, self._session.clock.time() // 2), look)

    def _target(self, worker: int, internal: bool, through_iap: bool) -> Target:
        role, seat = self._where.resource.role, self._where.seats.get(worker)
        target = Target(worker, f"worker {worker}" if role == "tpu" else "the controller", "", 0)
        problem = stopped(self._where.record, role, seat.server if seat else None)
        if problem or seat is None:
            return replace(target, problem=problem)
        external = seat.addresses.external
        return replace(
            target,
            address=external if external and not internal else seat.addresses.internal,
            port=seat.port if 0 < seat.port < 65536 else SSH_PORT,
            through_iap=through_iap or not (internal or external),
            internal=internal,
        )
