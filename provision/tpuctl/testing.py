"""A pytest plugin for testing your own automation offline. Installing tpuctl registers it.

It is loaded by every run of pytest, so it imports nothing more until its fixture is used.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tpuctl.api.client import Client
    from tpuctl.config.settings import Settings

_USER_VARIABLES = ("TPUCTL_", "CLOUDSDK_", "GOOGLE_", "GCLOUD_", "STORAGE_EMULATOR")


@dataclass(frozen=True)
class Simulation:
    """A simulated project for one test. Jobs really run, as you, on this machine."""

    client: "Client"
    _settings: "Settings"

    def preempt(self, cluster: str | None = None, *, notice: float = 0.0) -> str:
        """Preempt a cluster's TPU slice, and return the slice's name."""
        from tpuctl.simulation import connect

        return connect.preempt(self._settings, cluster, notice=notice)

    def fault(self, kind: str, call: str = "*", **details: object) -> None:
        """Inject a fault, as `tpuctl sim fault` does. With `times=None` it never stops."""
        self._simulator.inject(kind=kind, call=call, **details)

    def clear_faults(self) -> None:
        self._simulator.clear_faults()

    def history(self) -> list[dict[str, Any]]:
        """Every change so far, with its `call`, `resource`, `effect` and `principal`."""
        return list(self._simulator.history())

    def resources(self) -> list[str]:
        """The names of all resources in the project. Empty means that nothing is billing."""
        state = self._simulator.state()
        kinds = (things for things in state.values() if isinstance(things, list))
        return [thing["name"].rpartition("/")[2] for things in kinds for thing in things]

    @property
    def _simulator(self) -> Any:
        from tpuctl.simulation import connect

        return connect.running(self._settings)


@pytest.fixture
def tpuctl_sim(
    monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Simulation]:
    """Points `tpuctl`, in this process and its children, and gcloud at a new simulator."""
    from tpuctl.api.client import Client
    from tpuctl.config.settings import Settings
    from tpuctl.simulation import connect

    scratch = tmp_path_factory.mktemp("tpuctl")
    for name in [name for name in os.environ if name.startswith(_USER_VARIABLES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TPUCTL_HOME", str(scratch / "home"))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(scratch / "gcloud"))
    settings = Settings()
    try:
        running = connect.start(settings, {}, parent=os.getpid())
        # With TPUCTL_SIM, a project that the code under test names is the simulated one too.
        for name, value in {**connect.exports(running, settings), "TPUCTL_SIM": "1"}.items():
            monkeypatch.setenv(name, value)
        yield Simulation(Client(), settings)
    finally:
        connect.stop(settings)
