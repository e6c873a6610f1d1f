"""How long simulated operations take, in seconds of the simulator's clock."""

import math
from collections import UserDict
from collections.abc import Mapping

DEFAULTS = {
    "nodes.create": 1.0,
    "nodes.delete": 1.0,
    "nodes.patch": 1.0,
    "instances.insert": 1.0,
    "instances.delete": 1.0,
    "instances.setMetadata": 1.0,
    "instanceTemplates.insert": 1.0,
    "instanceTemplates.delete": 1.0,
    "resourcePolicies.insert": 1.0,
    "resourcePolicies.delete": 1.0,
    "instanceGroupManagers.insert": 1.0,
    "instanceGroupManagers.delete": 1.0,
    "capacity.retry": 5.0,
    "boot": 0.0,
    "iam.grant": 1.0,
    "ssh.keys": 1.0,
}


class Latencies(UserDict[str, float]):
    """Rejects unknown names, since a mistyped latency would otherwise do nothing."""

    def __init__(self, overrides: Mapping[str, float]) -> None:
        super().__init__({**DEFAULTS, **overrides})

    def __setitem__(self, name: str, seconds: float) -> None:
        if name not in DEFAULTS:
            raise ValueError(f"Unknown latency {name!r}; choose from {', '.join(DEFAULTS)}.")
        if not 0 <= seconds < math.inf:
            raise ValueError(f"The latency of {name} must be zero or more seconds.")
        self.data[name] = float(seconds)

    def __delitem__(self, name: str) -> None:
        raise TypeError("A latency cannot be removed; set it to 0.")
