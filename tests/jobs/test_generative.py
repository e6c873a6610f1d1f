"""Each generative job on two simulated hosts: a brief run, and one that resumes it."""

import io
import json
import math
import re
import zipfile

import h5py
import numpy as np
import pytest
from PIL import Image

from support.resumed import run_then_resume, two_hosts
from tpuctl.data.public import catalog

pytestmark = pytest.mark.slow

SEED_LINE = "To be, or not"


@pytest.fixture(scope="module")
def tpuctl(tmp_path_factory):
    with two_hosts(tmp_path_factory.mktemp("generative")) as tpuctl:
        yield tpuctl


@pytest.fixture(scope="module")
def shakespeare(tpuctl):
    flags = ("--width", 32, "--learning-rate", 0.03, "--report-every", 80)
    writing = ("--temperature", 0.01, "--seed-line", SEED_LINE)
    return run_then_resume(tpuctl, "shakespeare", (*flags, *writing), steps=80, resume_from=78)


@pytest.fixture(scope="module")
def dcgan(tpuctl):
    flags = ("--width", 4, "--image-size", 11)
    return run_then_resume(tpuctl, "dcgan", flags, steps=4, resume_from=2)


def logits_by_hand(outputs, rows):
    """The saved model in plain NumPy, as a second opinion that shares no code with the job."""
    with zipfile.ZipFile(outputs / "model.keras") as archive:
        layers = h5py.File(io.BytesIO(archive.read("model.weights.h5")))["layers"]

    def weights(name):
        return [np.array(array) for array in layers[f"{name}/vars"].values()]

    signal = weights("embedding")[0][rows.T]
    for name in ("lstm/cell", "lstm_1/cell"):
        kernel, recurrent, bias = weights(name)
        hidden = cell = np.zeros((len(rows), len(recurrent)))
        for at, inputs in enumerate(signal):
            gates = np.split(inputs @ kernel + hidden @ recurrent + bias, 4, axis=1)
            admit, keep, _, show = 1 / (1 + np.exp(-np.array(gates)))
            cell = keep * cell + admit * np.tanh(gates[2])
            signal[at] = hidden = show * np.tanh(cell)
    kernel, bias = weights("dense")
    return signal.swapaxes(0, 1) @ kernel + bias


def numbered(outputs, text):
    vocabulary = json.loads((outputs / "vocabulary.json").read_text())
    return np.array([vocabulary.index(character) for character in text])


@pytest.mark.parametrize("job", ["shakespeare", "dcgan"])
def test_tensorboard_gets_the_samples(job, request):
    events = max(request.getfixturevalue(job).outputs.glob("tensorboard/events.out.tfevents.*"))

    assert b"samples" in events.read_bytes()


def test_shakespeare_beats_the_bigram_model(shakespeare):
    assert shakespeare.metrics["loss"] < shakespeare.metrics["bigram_loss"] < 2.6


def test_the_saved_model_has_the_reported_loss_on_the_last_tenth_of_the_play(shakespeare):
    play = (catalog.SAMPLES / "shakespeare/hamlet.txt").read_text()
    text = numbered(shakespeare.outputs, play[-(len(play) // 10) :])
    rows = np.pad(np.roll(text, 1), (0, -len(text) % 100)).reshape(-1, 100)

    logits = np.concatenate(logits_by_hand(shakespeare.outputs, rows))[: len(text)]

    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(text)), text]
    assert shakespeare.metrics["examples"] == len(text)
    assert shakespeare.metrics["loss"] == pytest.approx(losses.mean(), rel=1e-4)


def test_cold_samples_follow_the_models_choice_given_all_that_came_before(shakespeare):
    page = (shakespeare.outputs / "samples.txt").read_text()
    samples = [each.removesuffix("\n") for each in re.split(r"--- Sample \d ---\n", page)[1:]]
    assert [each[:-250] for each in samples] == [SEED_LINE] * 5
    rows = np.array([numbered(shakespeare.outputs, each) for each in samples])

    logits = logits_by_hand(shakespeare.outputs, rows[:, :-1])[:, -250:]

    chosen = np.take_along_axis(logits, rows[:, -250:, None], axis=2)[..., 0]
    assert (logits.max(axis=2) - chosen).max() < 0.2


def test_dcgan_leaves_a_generator_and_grids_that_change_as_it_trains(dcgan):
    *_, earlier, latest = sorted(dcgan.outputs.glob("samples/*.png"))

    assert latest.name == "step-000000004.png"
    assert earlier.read_bytes() != latest.read_bytes()
    assert latest.read_bytes() == (dcgan.outputs / "samples.png").read_bytes()
    with Image.open(latest) as grid:
        assert grid.size == (8 * 13 - 2,) * 2
    assert zipfile.is_zipfile(dcgan.outputs / "generator.keras")
    assert math.isfinite(dcgan.metrics["discriminator_loss"] + dcgan.metrics["generator_loss"])
