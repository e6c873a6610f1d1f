"""The project's side of the simulator: its APIs, and the switches that arrange it."""

from tpuctl.sim.call import Handler
from tpuctl.sim.iam import Iam
from tpuctl.sim.world import World


class Setup:
    def __init__(self, world: World, iam: Iam) -> None:
        self._world = world
        self._iam = iam

    def apis(self) -> dict[str, dict[str, Handler]]:
        """Handlers by API and call name. Those under `compute` join Compute's others."""
        return {"compute": {}}

    def forbid_external_ips(self) -> None:
        self._world.networks.external_ips_allowed = False
