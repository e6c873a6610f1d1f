"""Real libraries, used as their own docs use them, end with the weights of an unbroken run."""

import json
import shutil
import time
from pathlib import Path

import pytest

from support.process_cluster import ONE_HOST, TWO_HOSTS, until, up

pytestmark = [pytest.mark.slow, pytest.mark.libraries]

SCRIPTS = Path(__file__).with_name("scripts")
NOTICE = 30
"""Seconds, as on Google."""
FRAMEWORKS = {
    "transformers": "torch",
    "lightning": "torch",
    "torch": "torch",
    "dataloader": "torch",
    # The framework `tensorflow` would install tf-keras, and this script needs none.
    "tensorflow": "jax",
    "keras": "jax",
    "orbax": "jax",
}
LIBRARIES = ("transformers", "lightning", "torch", "tensorflow", "keras", "orbax")
# The cases that are most likely to go wrong. `make long` runs the others.
ALWAYS = {("orbax", "inside", 0), ("torch", "inside", NOTICE), ("transformers", "inside", 0)}
CASES = [
    pytest.param(
        library,
        pause,
        notice,
        id=f"{library}-{pause}-{'notice' if notice else 'unannounced'}",
        marks=[] if (library, pause, notice) in ALWAYS else [pytest.mark.long],
    )
    for library in LIBRARIES
    for pause in ("between", "inside")
    for notice in (0, NOTICE)
]


class Training:
    """One run of a library's script, under scripts/pause.py."""

    def __init__(self, tpuctl, library, pause=""):
        self._tpuctl, self._library = tpuctl, library
        job, self.notes, self._fetched = (
            tpuctl.folder / (pause or "unbroken") / name for name in ("job", "notes", "fetched")
        )
        job.mkdir(parents=True)
        self.notes.mkdir()
        shutil.copy(SCRIPTS / f"train_{library}.py", job / "train.py")
        shutil.copy(SCRIPTS / "pause.py", job)
        keys = {
            "framework": FRAMEWORKS[library],
            "run": f"python pause.py {library} train.py",
            "envs": {"NOTES": str(self.notes), "PAUSE": pause, "HF_HUB_OFFLINE": "1"},
        }
        if library == "keras":
            keys["envs"]["KERAS_BACKEND"] = "jax"
        (job / "job.yaml").write_text(json.dumps(keys))
        self._number = tpuctl("run", job, "-d", "--json").json["number"]
        self._logs = tpuctl.start("logs", self._number, "-f", "--worker", "all")

    def until_stored(self, place):
        """Wait until the job is held at `place`, and its files as they are there are stored."""
        self._logs.until((self.notes / f"{place}-0").exists)

        def stored():
            time.sleep(0.5)
            return any(place in log.read_text() for log in self._fetch("progress-0.log"))

        self._logs.until(stored)

    def finish(self, attempts):
        """Return the weights, and how many saves the last attempt made."""
        until(lambda: not self._logs.running)
        run = self._tpuctl("logs", self._number, "--json").json
        assert (run["state"], run["attempts"]) == ("succeeded", attempts), self._logs
        name = "out/model.safetensors" if self._library == "transformers" else "weights.npy"
        (weights,) = self._fetch(name)
        return weights.read_bytes(), len((self.notes / f"saves-{attempts}").read_text().split())

    def _fetch(self, name):
        self._tpuctl("fetch", self._number, "--to", self._fetched)
        return list(self._fetched.rglob(name))


@pytest.fixture(scope="module")
def unbroken():
    """What each library's script comes to when it is left alone. It is run once."""
    known = {}

    def result(tpuctl, library):
        if library not in known:
            known[library] = Training(tpuctl, library).finish(attempts=1)
        return known[library]

    return result


@pytest.mark.parametrize(("library", "pause", "notice"), CASES)
def test_a_preempted_run_resumes_from_its_last_whole_checkpoint(
    tpuctl, unbroken, library, pause, notice
):
    tpuctl(*up(TWO_HOSTS if library == "orbax" else ONE_HOST))
    expected, all_saves = unbroken(tpuctl, library)
    training = Training(tpuctl, library, pause)
    training.until_stored("between")
    if pause == "inside":
        (training.notes / "go-on").touch()
        training.until_stored("inside")

    tpuctl("sim", "preempt", "--notice", notice)

    weights, saves = training.finish(attempts=2)
    assert (all_saves, saves) == (4, 2), "it did not go on from its second save"
    assert weights == expected


def test_a_job_with_data_loader_workers_saves_on_sigterm_and_goes_on_from_there(tpuctl, unbroken):
    tpuctl(*up(ONE_HOST))
    expected, all_steps = unbroken(tpuctl, "dataloader")
    training = Training(tpuctl, "dataloader", "between")
    training.until_stored("between")

    tpuctl("sim", "preempt", "--notice", NOTICE)

    weights, steps = training.finish(attempts=2)
    assert (all_steps, steps) == (40, 38), "it did not go on from its second step"
    assert weights == expected
