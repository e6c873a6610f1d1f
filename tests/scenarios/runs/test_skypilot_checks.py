"""What is checked of a SkyPilot task before a TPU bills."""

import pytest

from support.stage import UP_SMALL
from tpuctl.protocol.bucket.store import Location

LAUNCH = UP_SMALL.replace("up", "launch task.yaml --dry-run", 1)


def test_a_copy_of_nothing_is_refused(tpuctl):
    tpuctl.storage().create("my-data", "us-central1", {})
    for name in ("photos/cat.jpg", "photos-old/dog.jpg", "labels.csv"):
        tpuctl.storage().store(Location("my-data")).write(name, b"x")
    names = ("photos", "labels.csv", "photo", "labels")
    lines = "".join(f"  /{name}: gs://my-data/{name}\n" for name in names)
    (tpuctl.folder / "task.yaml").write_text(f"run: train\nfile_mounts:\n{lines}")

    result = tpuctl(LAUNCH)

    assert result.code == 2
    assert "cannot copy gs://my-data/photo, gs://my-data/labels." in result.err


@pytest.mark.parametrize("folder", ["~/sky_workdir", "~/tools", "tools"])
def test_requirements_that_arrive_by_a_link_or_a_copy_are_not_missed(tpuctl, folder):
    (tpuctl.folder / "vendor").mkdir()
    for name in ("requirements.txt", "vendor/requirements.txt"):
        (tpuctl.folder / name).touch()
    setup = f"pip install -r {folder}/requirements.txt -e {folder}"
    copies = "{~/tools: ./vendor, tools: ./vendor}"
    (tpuctl.folder / "task.yaml").write_text(f"run: train\nsetup: {setup}\nfile_mounts: {copies}")

    assert "Then tpuctl runs 'task'" in tpuctl.ok(LAUNCH).out
