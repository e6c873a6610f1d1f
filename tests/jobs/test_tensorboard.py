"""The event files, as TensorFlow's own reader sees them."""

import importlib
import io
from types import SimpleNamespace

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict
from PIL import Image

from trainlib.host import Host
from trainlib.training import checkpoints
from trainlib.training.history import History, Metrics
from trainlib.training.loop import Loop
from trainlib.training.schedule import Schedule

pytestmark = pytest.mark.slow


def event_writer(folder):
    # Not at the top, where merely collecting the tests would load TensorFlow.
    return importlib.import_module("trainlib.outputs.tensorboard").EventWriter(folder)


def resume_from(history, folder):
    host = Host(0, 1, "", None, True, "", folder / "checkpoints", folder)
    checkpoints.save(host.checkpoint_dir, checkpoints.Checkpoint(2, [np.ones(1)], history))
    alone = SimpleNamespace(all_gather=lambda value: [value], broadcast=lambda arrays: arrays)
    trainer = SimpleNamespace(snapshot=lambda: [np.zeros(1)], restore=lambda _: None)
    Loop(
        host, alone, trainer, Schedule(4, 8, 0.1, 2), event_writer(folder), checkpoint_every=None
    ).resume()


def values(events):
    return [
        (int(event["step"]), value)
        for event in events
        for value in event.get("summary", {}).get("value", [])
    ]


@pytest.fixture(scope="module")
def attempts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    png = io.BytesIO()
    Image.new("RGB", (300, 2)).save(png, "png")
    events = event_writer(folder)
    events.scalars([(300, {"loss": 0.5})])
    events.image("grid", png.getvalue(), 301)
    events.text("verse", "Ay, *there's*\nthe café", 302)
    training = [Metrics(1, 4.0, 0.25, 8), Metrics(2, 2.0, 0.5, 8)]
    resume_from(History(training, [Metrics(2, 3.0, 0.75, 8, {"other": 1.5})]), folder)
    read = importlib.import_module("tensorflow").compat.v1.train.summary_iterator
    paths = sorted(folder.glob("tensorboard/*tfevents*"))
    return [[MessageToDict(event) for event in read(str(path))] for path in paths]


def test_tensorflow_reads_scalars_images_and_text(attempts):
    scalar, (_, picture), (_, verse) = values(attempts[0])

    assert scalar == (300, {"tag": "loss", "simpleValue": 0.5})
    assert (picture["image"]["width"], picture["image"]["height"]) == (300, 2)
    assert verse["metadata"]["pluginData"]["pluginName"] == "text"
    assert verse["tensor"]["dtype"] == "DT_STRING"


def test_a_later_attempt_supersedes_the_first_and_repeats_the_checkpoints_scores(attempts):
    _, (version, start, *rest) = attempts

    assert version["fileVersion"] == "brain.Event:2"
    assert start["sessionLog"] == {"status": "START"}
    assert {(value["tag"], step): value["simpleValue"] for step, value in values(rest)} == {
        ("loss/training", 1): 4.0,
        ("loss/training", 2): 2.0,
        ("accuracy/training", 1): 0.25,
        ("accuracy/training", 2): 0.5,
        ("loss/held_out", 2): 3.0,
        ("accuracy/held_out", 2): 0.75,
        ("other/held_out", 2): 1.5,
    }
