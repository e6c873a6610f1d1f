"""The IAM policy of the project, a service account, a secret or a bucket."""

import base64
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tpuctl.sim.core.call import Json


class Grant(NamedTuple):
    role: str
    member: str
    condition: str = ""
    """As JSON. Conditions are kept but never evaluated, so such a grant allows nothing."""


@dataclass
class Policy:
    grants: dict[Grant, float] = field(default_factory=dict)
    """When each grant takes effect."""
    audit_configs: list[Json] = field(default_factory=list)
    revision: int = 0

    def active(self, now: float) -> list[Grant]:
        return [one for one, since in self.grants.items() if not one.condition and since <= now]

    def roles_of(self, member: str, now: float) -> list[str]:
        return [grant.role for grant in self.active(now) if grant.member == member]

    def replace(self, wanted: Iterable[Grant], effective_at: float) -> None:
        self.grants = {grant: self.grants.get(grant, effective_at) for grant in wanted}
        self.revision += 1

    def add(self, grant: Grant) -> None:
        """Add a grant that takes effect immediately."""
        self.grants[grant] = -math.inf
        self.revision += 1


def etag(revision: int) -> str:
    return base64.b64encode(revision.to_bytes(6, "big")).decode()
