"""Simulated hosts whose `python3` is a bare interpreter, as on a machine that has just booted."""

import contextlib
import dataclasses
import shlex

import pytest

from support.executable import Tpuctl
from support.ticking import ticking
from tpuctl.sim.hosts.process import ProcessHosts
from tpuctl.sim.server import Server
from tpuctl.sim.simulator import Simulator


class ColdHosts(ProcessHosts):
    """Swaps the shims that layer over tpuctl's own packages, then runs the real startup script.

    Only the controller loses its `uv`, and so installs the real one.
    """

    def __init__(self, folder, python):
        super().__init__(folder)
        shim = shlex.quote(f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n')
        self._swap = f'printf %s {shim} >"$TPUCTL_ROOT/sbin/python3"\n'
        self._swap += '[ -e "$TPUCTL_ROOT/dev/accel0" ] || rm "$TPUCTL_ROOT/opt/tpuctl/bin/uv"\n'

    def boot(self, guest):
        script = {"startup-script": self._swap + guest.attributes["startup-script"]}
        super().boot(dataclasses.replace(guest, attributes={**guest.attributes, **script}))


@pytest.fixture
def cold_cloud(tmp_path):
    """Call it with an interpreter, to get a simulator and a `tpuctl` that is pointed at it."""
    with contextlib.ExitStack() as stack:

        def start(python):
            tpuctl = stack.enter_context(Tpuctl(tmp_path / "user"))
            hosts = ColdHosts(tpuctl.folder / "hosts", python)
            simulator = stack.enter_context(contextlib.closing(Simulator(hosts=hosts)))
            stack.enter_context(Server(simulator))
            stack.enter_context(ticking(simulator))
            tpuctl.environment |= simulator.environment()
            return simulator, tpuctl

        yield start
