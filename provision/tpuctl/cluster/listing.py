"""Lists a project's resources, noting each listing that fails instead of raising."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeVar

from tpuctl import errors
from tpuctl.cloud.client import Cloud
from tpuctl.cloud.models import BucketInfo, Listing, Machine
from tpuctl.parallel import parallel_map

T = TypeVar("T")

Kind = Literal["tpu", "queued", "vm", "group", "policy", "template", "disk", "secret", "bucket"]


@dataclass(frozen=True)
class Gap:
    """A listing that failed, so there may be more resources than were found."""

    kind: Kind
    zone: str | None
    """None if no zone could be listed."""
    cause: str
    _error: errors.TpuctlError = field(repr=False, compare=False)

    @property
    def error(self) -> errors.TpuctlError:
        return self._error


class Lister:
    """Raises only NoCredentials, since nothing at all can be listed without them."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.failed: list[Gap] = []
        self.unreachable: list[Gap] = []
        """Zones that Google left out of a listing that succeeded."""

    def buckets(self, prefix: str = "") -> list[BucketInfo]:
        return self.items("bucket", lambda: (self._cloud.storage.list(prefix), ()))

    def machines(
        self, kind: Kind, call: Callable[[], Listing], zone: str | None = None
    ) -> list[Machine]:
        return self.items(kind, lambda: ((found := call()).machines, found.unreachable), zone)

    def queued_resources(self) -> list[Machine]:
        """This takes one call for each zone."""
        queue = self._cloud.queue
        zones = self.items("queued", lambda: (self._cloud.tpu.zones(), ()))
        found = parallel_map(lambda z: self.machines("queued", partial(queue.list, z), z), zones)
        return [machine for machines in found for machine in machines]

    def items(
        self,
        kind: Kind,
        call: Callable[[], tuple[Iterable[T], Iterable[str]]],
        zone: str | None = None,
    ) -> list[T]:
        """`call` returns the items, and the zones that did not answer."""
        try:
            items, unreachable = call()
        except errors.NoCredentials:
            raise
        except errors.TpuctlError as error:
            self.failed.append(Gap(kind, zone, error.cause, error))
            return []
        no_answer = errors.Unavailable("", cause="Google could not reach it.", remedy="")
        self.unreachable += (Gap(kind, place, no_answer.cause, no_answer) for place in unreachable)
        return list(items)
