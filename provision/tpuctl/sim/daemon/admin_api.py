"""The admin API that the daemon serves under `/_sim/`, and when the daemon exits."""

import dataclasses
import json
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from tpuctl.sim.faults import Fault
from tpuctl.sim.latencies import Latencies
from tpuctl.sim.simulator import Simulator
from tpuctl.sim.wire import Request, Response

IDLE_SECONDS = 600.0
_MACHINES = ("nodes", "instanceGroupManagers", "instances")
_WORTH_KEEPING = (*_MACHINES, "queuedResources", "buckets", "secrets")


class Lifetime:
    """Decides when the daemon exits."""

    def __init__(self, *, transient: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._transient = transient
        self._clock = clock
        self._last_used = clock()
        self._calls_seen = 0
        self._ended = False
        self._lock = threading.Lock()

    def end(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self._ended = True

    def renew(self, *, for_good: bool = False) -> bool:
        """Reset the idle timer. Returns False if the daemon is already stopping."""
        with self._lock:
            self._last_used = self._clock()
            self._transient = self._transient and not for_good
            return not self._ended

    def continues(self, simulator: Simulator) -> bool:
        with self._lock:
            calls, now = simulator.calls.copy().total(), self._clock()
            if calls != self._calls_seen:
                self._calls_seen, self._last_used = calls, now
            if self._transient and now - self._last_used >= IDLE_SECONDS:
                state = simulator.state()
                if not any(state[kind] for kind in _WORTH_KEEPING):
                    self.end()
                self._last_used = now
            return not self._ended


class ControlApi:
    """Answers `POST /_sim/ACTION`, whose body holds the action's arguments as a JSON object."""

    def __init__(self, simulator: Simulator, lifetime: Lifetime) -> None:
        self._simulator = simulator
        self._lifetime = lifetime
        self._actions: Mapping[str, Callable[..., object]] = {
            "attach": self._attach,
            "state": simulator.state,
            "history": lambda: [dataclasses.asdict(entry) for entry in simulator.history],
            "calls": simulator.calls.copy,
            "preempt": simulator.preempt,
            "reboot": simulator.reboot,
            "change_host_key": simulator.change_host_key,
            "vanish": simulator.vanish,
            "inject": self._inject,
            "faults": lambda: [_describe(fault) for fault in simulator.faults],
            "clear_faults": simulator.clear_faults,
        }

    def __call__(self, request: Request) -> Response:
        if not self._lifetime.renew():
            return _json(503, "The simulator is stopping.")
        name = request.target.removeprefix("/_sim/")
        if request.method != "POST" or name not in self._actions:
            return _error(
                404,
                f"The simulator cannot {request.method} {request.target}.",
                cause="The running simulator may have been started by another version of tpuctl.",
                remedy="Run `tpuctl sim stop`, then try again.",
            )
        problem = f"The simulator rejected the {name} request."
        try:
            return _json(200, self._actions[name](**json.loads(request.body or b"{}")))
        except LookupError as error:
            return _error(400, problem, cause=str(error), remedy=self._list_machines_hint())
        except (TypeError, ValueError) as error:
            return _error(400, problem, cause=str(error), remedy="Fix the argument and try again.")

    def _attach(self, latencies: Mapping[str, float], transient: bool) -> None:
        Latencies(latencies)  # Raises before any is applied.
        self._simulator.latencies.update(latencies)
        self._lifetime.renew(for_good=not transient)

    def _inject(self, **fields: Any) -> None:
        known = [field.name for field in dataclasses.fields(Fault) if field.init]
        if unknown := sorted(fields.keys() - known):
            raise ValueError(f"Unknown fault field {unknown[0]!r}; choose from {', '.join(known)}.")
        self._simulator.inject(Fault(**fields))

    def _list_machines_hint(self) -> str:
        state = self._simulator.state()
        names = [item["name"].rpartition("/")[2] for kind in _MACHINES for item in state[kind]]
        if not names:
            return "The simulator has no machines. Create a cluster with `tpuctl --sim up`."
        return f"Use one of these names: {', '.join(names)}."


def _describe(fault: Fault) -> dict[str, object]:
    return {name: value for name, value in dataclasses.asdict(fault).items() if name[0] != "_"}


def _error(status: int, problem: str, *, cause: str, remedy: str) -> Response:
    return _json(status, {"problem": problem, "cause": cause, "remedy": remedy})


def _json(status: int, value: object) -> Response:
    return Response(status, {"Content-Type": "application/json"}, json.dumps(value).encode())
