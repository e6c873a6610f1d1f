"""The live check itself, on the simulator: its cases, its clean-up and its report."""

import contextlib
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from live import clusters, report
from live.cases import CASES, images
from live.main import parse
from support.executable import EMPTY_CLOUD, Tpuctl
from support.gcloud import Gcloud, needs_gcloud
from tpuctl.config.resolved_options import UpOptions
from tpuctl.config.settings import Settings
from tpuctl.sim.core.ids import PROJECT, PROJECT_NUMBER

ROOT = Path(__file__).parents[2]
EVERYTHING = (
    "--sim --with all --reservation mine --pip-index-url https://example.com/simple --adopt mine"
)
# They run side by side, each with a simulator of its own.
SHARES = (
    ("node", None),
    ("pod", "v3"),
    ("group", "instance"),
    ("queued", "spot"),
    ("flex-start", "reservation", "tpu7x"),
    ("creating", "provisioning", "adopted"),
    ("group-on-demand", "multislice"),
)
NOT_RUN = {
    *("prices", "preempted-cost", "group-stock-out", "organisation", "stock-out"),
    *("preempted-hosts", "compilation-cache", "disk-and-subnetwork", "artifact-registry"),
    # The simulated project has no reservation, and no quota for TPU7x.
    *("create/reservation", "jax/tpu7x"),
    # Nor a TPU to adopt, which has a test of its own.
    *("adopt", "adopt-down"),
}


@contextlib.contextmanager
def owner(folder, *options):
    """Of a simulated project, with `python` as the executable."""
    with Tpuctl(folder, sys.executable) as user:
        user.environment["PYTHONPATH"] = str(ROOT / "tests")
        user("-m", "tpuctl", "sim", "start", *options)
        yield user


def outcomes(text):
    return {name: said for said, name in re.findall(r"(?m)^(\w+(?: run)?) +([\w/-]+): ", text)}


@pytest.mark.long
@pytest.mark.slow
def test_every_case_that_the_simulator_can_play_holds_and_nothing_is_left_or_given_away(tmp_path):
    playable = [case for case in CASES if case.simulated]
    found = {}
    with contextlib.ExitStack() as stack:
        running = []
        for number, share in enumerate(SHARES):
            slow = ["--latency", "nodes.create=15"] * ("creating" in share)
            user = stack.enter_context(owner(tmp_path / str(number), *slow))
            user("-m", "tpuctl", "--sim", "doctor", "--fix", "--api", "compute", "-y")
            names = [case.name for case in playable if case.on in share]
            words = ("-m", "live", "--sim", "--with", "all", "--yes", "--only", *names)
            running.append((user, names, user.start(*words)))
        for user, names, command in running:
            text = command.finish().stdout
            found |= {name: outcomes(text)[name] for name in names}
            assert user.simulator.state() == EMPTY_CLOUD
            accounts = [
                e["effect"]
                for e in user.simulator.history()
                if "live" in e["resource"] and "serviceAccounts/" in e["resource"]
            ]
            assert accounts[-1:] == ["deleted"] * ("viewer" in names)
            assert command.stderr.index("At most about $") < command.stderr.index("== Cluster")
            for private in (PROJECT, PROJECT_NUMBER, "example.com", user.simulator.token):
                assert private not in text

    # The simulator admits 64 hosts only on a machine with the memory for them.
    assert found["topology"] in ("holds", "not run")
    found["topology"] = "holds"
    assert found == {c.name: "not run" if c.name in NOT_RUN else "holds" for c in playable}


@pytest.mark.slow
def test_it_makes_nothing_unasked_and_cleans_up_after_a_kill_and_an_interruption(tmp_path):
    line = ("-m", "live", "--sim", "--only", "create/queued")
    with owner(tmp_path, "--latency", "boot=600") as user:
        assert "At most about $" in user(*line, exit_code=2).stderr
        assert user.simulator.history() == []

        killed = user.start(*line, "--yes")
        (first,) = killed.until(lambda: user.simulator.state()["nodes"])
        killed.process.kill()
        ended = user.start(*line, "--yes")
        ended.until(lambda: {n["name"] for n in user.simulator.state()["nodes"]} - {first["name"]})
        ended.process.send_signal(signal.SIGTERM)

        assert outcomes(ended.finish(130).stdout)["create/queued"] == "not run"
        assert user.simulator.state() == EMPTY_CLOUD


@pytest.mark.long
@needs_gcloud
def test_the_cases_of_adoption_hold_and_leave_the_tpu_as_it_was(tmp_path):
    with owner(tmp_path) as user:
        exports = user("-m", "tpuctl", "sim", "env").stdout.splitlines()
        gcloud = Gcloud(dict(shlex.split(line)[1].split("=", 1) for line in exports), user.home)
        shape = ("--accelerator-type=v5p-16", "--version=v2-alpha-tpuv5", "--zone=us-central1-a")
        gcloud("compute", "tpus", "tpu-vm", "create", "theirs", *shape, "--metadata=note=mine")
        before, names = user.simulator.state(), ("adopt", "adopt-down")

        text = user("-m", "live", "--sim", "--yes", "--adopt", "theirs", "--only", *names).stdout

        assert outcomes(text) == dict.fromkeys(names, "holds")
        assert "theirs" not in text
        assert user.simulator.state() == before


def test_the_report_names_nobody_and_nothing_private(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_short")
    private = ("my-lab", "ann.lee", "corp.example", "734019283746", "10.128.0.7", "hf_short")
    private += ("ya29.a0Af", "secret-data", "other-project", "9f31c2", "sig=abc")
    detail = (
        "ann.lee@corp.example may not use projects/other-project in My-Lab (734019283746) from "
        "10.128.0.7 with ya29.a0Af, hf_short, gs://secret-data/x or https://x.test/?sig=abc: "
        "tpuctl-tpuctl-live-0a1b2c3d-us-central1-9f31c2 lacks tpu.nodes.get in us-central1-a"
    )
    result = report.Result("create", "It works", report.WRONG, detail)

    text = report.render([result], [detail], report.private_words("my-lab"), where="v2-8")

    assert [word for word in private if word.lower() in text.lower()] == []
    assert "1 WRONG" in text and "LEFT BEHIND" in text and "tpu.nodes.get" in text


def test_each_case_has_a_row_in_the_docs_and_each_row_a_case():
    tables = (ROOT / "docs/reference/assumptions.md").read_text().partition("| Case |")[2]
    rows = re.findall(r"(?m)^\| `([\w-]+)` \|", tables)

    assert sorted(rows) == sorted({case.name.partition("/")[0] for case in CASES})


def test_what_the_simulator_cannot_play_is_at_least_well_formed():
    specs = clusters.specs(parse(EVERYTHING.split()))

    for spec in specs:
        UpOptions.resolve(Settings({}), {"name": "a", **spec.up})
    assert {spec.name for spec in specs} == {case.on for case in CASES} - {None}
    subprocess.run(["bash", "-n", "-c", "\n".join(images.SCRIPTS.values())], check=True)
