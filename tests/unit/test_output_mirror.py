"""The output folder reaches the bucket as the run goes, and is exact at its end."""

import pytest

from support.shelf import Disk, Shelf
from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.sync.outputs import OutputMirror


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path / "outputs")


@pytest.fixture
def shelf():
    return Shelf()


@pytest.fixture
def mirror(shelf, disk):
    return OutputMirror(shelf, disk.folder, "out/", disk)


def test_a_file_goes_up_at_once_and_only_once(mirror, shelf, disk):
    disk.write("plots/loss", "falling")
    disk.write("empty", "")

    mirror.sync()
    assert shelf.texts("out/") == {"plots/loss": "falling", "empty": ""}

    disk.sleep(3600)
    mirror.sync(final=True)
    assert len(shelf.uploads) == 2


def test_a_busy_file_goes_up_twice_a_minute_and_at_the_end(mirror, shelf, disk):
    for second in range(50):
        disk.write("events", str(second))
        mirror.sync()
        disk.sleep(1)
    assert len(shelf.uploads) == 2

    mirror.sync(final=True)

    assert shelf.texts("out/") == {"events": "49"}


def test_a_renamed_file_leaves_no_draft_behind(mirror, shelf, disk):
    disk.write("draft", "model")
    mirror.sync()

    (disk.folder / "draft").rename(disk.folder / "final")
    mirror.sync()

    assert shelf.texts("out/") == {"final": "model"}


def test_what_an_earlier_attempt_stored_is_kept(mirror, shelf):
    shelf.write("out/earlier", b"kept")

    mirror.sync(final=True)

    assert shelf.texts("out/") == {"earlier": "kept"}


def test_a_failed_upload_is_tried_again_at_the_next_round(mirror, shelf, disk):
    def outage():
        raise Unreachable("503", 503)

    disk.write("model", "weights")
    shelf.during_next_upload = outage
    with pytest.raises(Unreachable):
        mirror.sync()

    mirror.sync()

    assert shelf.texts("out/") == {"model": "weights"}


def test_a_file_that_vanishes_under_its_upload_is_no_error(mirror, shelf, disk):
    disk.write("scratch", "gone soon")
    shelf.during_next_upload = (disk.folder / "scratch").unlink

    mirror.sync(final=True)

    assert shelf.texts("out/") == {}


def test_a_name_that_google_refuses_is_stored_under_another(mirror, shelf, disk):
    disk.write("two\nlines", "kept")

    mirror.sync()

    ((name, text),) = shelf.texts("out/").items()
    assert (name.partition("-")[0], text) == ("renamed", "kept")
