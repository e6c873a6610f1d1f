"""A random walk of commands, faults and kills, as a Hypothesis state machine.

Safety is checked after every step. At the end the faults stop: `up` must then converge, every run
must end, and `down` must leave nothing, now or later.
"""

import contextlib
import random
import shutil
import tempfile
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from support.stage import Stage
from support.sweeps import invariants
from support.sweeps.pool_stories import assert_safe
from support.sweeps.traps import Kill, Killed, Pause, mutates

PACE = 3
_ENDLESS_SECONDS = 3600
UNOWNED = "bert-of-someone-else"
UP = "up -n bert SIZE --region us-central1"
PROVISIONERS = st.sampled_from(
    [
        ("--size v2-8 --spot", "us-central1-b", "europe-west4-a"),
        ("--size v2-8 --spot", "us-central1-b", "europe-west4-a"),
        ("--size v2-8 --spot --queue --wait 3m", "us-central1-b", "europe-west4-a"),
        ("--size v6e-8 --spot --api compute", "us-central1-b", "europe-west4-a"),
        ("--size v5p-16 --spot --api compute", "us-central1-a", "europe-west4-b"),
    ]
)
"""What stands for SIZE, NEAR and FAR in one walk's commands."""

ONE_SLICE_COMMANDS = st.sampled_from(
    [
        UP,
        f"{UP} --tpu-only",
        f"{UP} --ttl 40s",
        f"{UP} --idle 20s",
        f"{UP} --wait 2m -d",
        "up -n bert SIZE --zone FAR",
        "up -n bert SIZE --zone FAR --zone NEAR",
        "run -d -n bert -- train steps=25 checkpoint=3",
        "run -d -n bert -- train steps=4 setup=3",
        "run -d -n bert --max-restarts 1 -- train fail=0:3:1",
        "run -d -n bert --down -- train",
        "cancel -n bert",
        "fetch -n bert",
        "status -n bert",
        "extend -n bert --budget 0.06",
        "delete-tpu -n bert -y",
        "delete-vm -n bert -y",
        "down -n bert -y",
    ]
)
COMMANDS = st.runner().flatmap(lambda machine: machine.commands)
WHICH = st.integers(0, 2)
TRANSPORT = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["error", "timeout", "lost-reply", "late-commit"]),
        "call": st.sampled_from(
            ["*", "nodes.*", "*.create", "*.delete", "instance*", "queued*", "objects.insert"]
        ),
        "status": st.sampled_from([401, 403, 429, 500, 503]),
        "times": st.sampled_from([1, 5, 20]),
        "skip": st.integers(0, 6),
    }
)
OTHER = st.sampled_from(
    [
        {"kind": "stockout", "call": "*.create", "times": 3},
        {"kind": "stockout", "call": "instance[sG]*.insert", "times": 2},
        {"kind": "operation-error", "call": "*.create", "code": 13},
        {"kind": "operation-error", "call": "*.insert", "skip": 1},
        {"kind": "operation-error", "call": "*.delete"},
        {"kind": "stuck-operation"},
        {"kind": "stale-read", "call": "*.get", "times": 3},
    ]
)


class Walk(RuleBasedStateMachine):
    """What can happen to any cluster. A subclass begins the walk, and ends it."""

    commands: st.SearchStrategy
    steps = 8
    finished = 0

    def __init__(self):
        super().__init__()
        random.seed(0)
        self.folder = Path(tempfile.mkdtemp(prefix="tpuctl-walk-"))
        self.stage = Stage(
            self.folder, {"nodes.create": 4, "nodes.delete": 2}, pace=PACE, sweep=True
        ).__enter__()
        self.stage.add_unowned_node(UNOWNED, zone="asia-east1-c")
        self.healthy = True
        # Polling no faster than the hosts act halves the cost of a walk.
        sleep = self.stage.clock.sleep
        self.stage.clock.sleep = lambda seconds: sleep(max(seconds, PACE))
        self.stage.after(_ENDLESS_SECONDS, lambda: pytest.fail("a command did not end"))

    @property
    def slices(self):
        return self.stage.slices

    @property
    def controllers(self):
        return [vm["name"] for vm in self.stage.instances if "-vm-" in vm["name"]]

    def asked_for(self, at):
        """The most slices that there may be at that time."""
        return 1

    def filled_in(self, line):
        for word, text in zip(("SIZE", "NEAR", "FAR"), self.provisioner, strict=True):
            line = line.replace(word, text)
        return line

    @contextlib.contextmanager
    def checked(self):
        healthy, self.healthy = self.healthy, False
        yield
        self.healthy = healthy

    def execute(self, line, **environment):
        code = self.stage(self.filled_in(line), **environment).code
        assert code in (0, 1, 2, 3, 4, 5)
        if line.startswith("down") and code == 0 and "user" not in self.stage.traps:
            invariants.assert_no_leak(self.stage)
        return code

    @rule(line=COMMANDS)
    def command(self, line):
        with self.checked():
            self.execute(line)

    @rule(line=COMMANDS, nth=st.integers(0, 7), after=st.booleans())
    def killed_command(self, line, nth, after):
        with self.checked():
            self.stage.kill(self.filled_in(line), Kill(mutates, nth, after=after))

    @rule(line=COMMANDS, nth=st.integers(0, 5), other=COMMANDS)
    def overtaken_command(self, line, nth, other):
        def overtake():
            self.execute(other, TPUCTL_HOME=str(self.folder / "second"))

        with self.checked():
            self.stage.traps["user"] = Pause(mutates, nth, meanwhile=overtake)
            self.execute(line)
            del self.stage.traps["user"]

    @rule(fault=st.one_of(TRANSPORT, OTHER))
    def fault(self, fault):
        self.stage.fault(**fault)

    @precondition(lambda self: self.slices)
    @rule(notice=st.sampled_from([0, 0, 6]), which=WHICH, deletion=st.sampled_from([2, 2, 20]))
    def preempt(self, notice, which, deletion):
        """With a slow deletion, the next steps meet both the lost slice and its replacement."""
        self.stage.sim.latencies["nodes.delete"] = deletion
        with contextlib.suppress(ValueError):
            self.stage.sim.preempt(self.slices[which % len(self.slices)], notice=notice)

    @rule(
        action=st.sampled_from(["vanish", "reboot", "reboot"]),
        controller=st.booleans(),
        which=WHICH,
    )
    def lose_machine(self, action, controller, which):
        names = self.controllers if controller else self.slices
        # The simulator refuses to reboot what is still being created.
        with contextlib.suppress(ValueError, LookupError):
            getattr(self.stage.sim, action)(names[which % max(1, len(names))])

    @rule(seconds=st.sampled_from([2, 6, 14, 30]))
    def wait(self, seconds):
        with self.checked():
            self.stage.wait(seconds)

    @rule(nth=st.integers(0, 4), after=st.booleans())
    def kill_the_controller(self, nth, after):
        with self.checked():
            self.stage.traps["controller"] = trap = Kill(mutates, nth, after=after)
            with contextlib.suppress(Killed):
                self.stage.wait(12)
            del self.stage.traps["controller"]
            for name in self.controllers if trap.sprung else ():
                self.stage.sim.reboot(name)

    @invariant()
    def promises_hold(self):
        with self.checked():
            self.assert_safe()

    def assert_safe(self):
        assert_safe(self.stage, self.asked_for)

    def teardown(self):
        try:
            if self.healthy:
                self.stage.sim.clear_faults()
                self.stage.wait(12)
                self.converge()
                self.take_down()
                self.promises_hold()
                Walk.finished += 1
        finally:
            self.stage.__exit__()
            shutil.rmtree(self.folder)

    def converge(self):
        """Once the faults have stopped, and before the last `down`."""
        raise NotImplementedError

    def take_down(self):
        self.stage.ok("down -n bert -y", TPUCTL_HOME=str(self.folder / "elsewhere"))
        invariants.assert_no_leak(self.stage, linger=150)

    def bring_up(self, line):
        # A limit may fall, or a notice run out, in the middle of the first try.
        line = self.filled_in(f"{line} --idle off --ttl off --budget off")
        results = (self.stage(line) for _ in range(3))
        assert any(result.code == 0 for result in results), self.stage(line).err


class OneSliceWalk(Walk):
    commands = ONE_SLICE_COMMANDS

    @initialize(
        provisioner=PROVISIONERS,
        line=st.sampled_from([UP, UP, f"{UP} --tpu-only", "ls"]),
        busy=st.booleans(),
    )
    def begin(self, provisioner, line, busy):
        self.provisioner = provisioner
        self.stage.ok(self.filled_in(line))
        if busy:
            self.stage("run -d -n bert -- train steps=25 checkpoint=3")

    def converge(self):
        stage = self.stage
        self.bring_up("up -n bert SIZE")
        if stage.has("queue/*") and stage("logs -n bert").code == 0:
            # As in `logs`, the run may be that of an earlier cluster in another region.
            run = stage.client().cluster("bert", history=True).find_run()
            assert run.wait(timeout=900).finished


def walk(kind, count, seed):
    """Take `count` walks. A failure is printed as the steps that repeat it."""
    settings = hypothesis.settings(
        max_examples=count,
        stateful_step_count=kind.steps,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate],
    )
    before = Walk.finished
    run_state_machine_as_test(hypothesis.seed(seed)(lambda: kind()), settings=settings)
    return Walk.finished - before
