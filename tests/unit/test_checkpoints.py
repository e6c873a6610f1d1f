"""What a new host would restore, after whatever a job and the network can do to the mirror."""

import errno
import os
import secrets
import shutil
import subprocess
import sys

import pytest

from support.shelf import Disk, Shelf
from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.sync.checkpoints import QUIET_SECONDS, CheckpointMirror
from tpuctl.protocol import paths

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="open files are read from /proc")


class Host(Disk):
    def __init__(self, folder, shelf):
        super().__init__(folder)
        self.shelf, self.mirror = shelf, CheckpointMirror(shelf, folder, 1, self)

    def rest(self, seconds=QUIET_SECONDS):
        self.mirror.look()
        self.sleep(seconds)
        self.mirror.look()
        self.mirror.sync()

    def save(self, name, text):
        self.write(name, text)
        self.rest()

    def held_open(self, name, mode):
        with (self.folder / name).open(mode) as file:
            return subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[file.fileno()])

    def successor(self, **options):
        host = Host(self.folder.with_name(secrets.token_hex(4)), self.shelf)
        host.now = self.now
        host.mirror.restore(**options)
        return host

    def restorable(self):
        return self.successor().texts()

    def billed(self):
        return sorted(self.shelf.texts(paths.checkpoint_files(1)).values())


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "checkpoints", Shelf())


def outage():
    raise Unreachable("503", 503)


def test_an_entry_goes_up_only_after_it_has_rested(host):
    host.write("step-1/a", "one")
    host.rest(QUIET_SECONDS - 0.5)
    host.write("step-1/b", "two")
    host.rest(QUIET_SECONDS - 0.5)
    assert host.billed() == []

    host.rest(0.5)
    host.rest()

    assert host.restorable() == {"step-1/a": "one", "step-1/b": "two"}
    assert len(host.shelf.uploads) == 2


@needs_proc
@pytest.mark.parametrize(("mode", "meanwhile"), [("a", {}), ("r", {"step-1/a": "one"})])
def test_a_writer_holds_an_entry_back_and_a_reader_does_not(host, mode, meanwhile):
    host.write("step-1/a", "one")
    with host.held_open("step-1/a", mode):
        host.rest(3600)
        assert host.restorable() == meanwhile

    host.rest()

    assert host.restorable() == {"step-1/a": "one"}


def test_temporary_names_never_go_up_and_their_lookalikes_do(host):
    drafts = [".x", "x~", "x.tmp", "tmp_x", "x.part", "x.partial", "9.orbax-checkpoint-tmp-3/a"]
    finished = ["attempt-3", "template", "part-1"]
    for name in drafts + finished:
        host.write(name, "x")

    host.mirror.sync(closed_since=0)

    assert set(host.restorable()) == set(finished)


def test_after_a_signal_only_what_was_seen_whole_or_written_later_goes_up(host):
    host.write("before", "perhaps half")
    signalled = host.time()
    host.write("after", "whole")

    host.mirror.sync(closed_since=signalled)

    assert host.restorable() == {"after": "whole"}


@pytest.mark.parametrize("touched", ["last/a", "last/b"])
def test_an_entry_that_changes_during_its_upload_does_not_count(host, touched):
    host.save("last/a", "old")
    host.shelf.during_next_upload = lambda: host.write(touched, "more")

    host.save("last/a", "new")

    assert (host.restorable(), host.billed()) == ({"last/a": "old"}, ["old"])
    host.rest()
    assert host.restorable() == host.texts()


def test_a_job_that_prunes_faster_than_the_network_still_gets_checkpoints_stored(host):
    def move_on():
        host.write("step-2/a", "two")
        shutil.rmtree(host.folder / "step-1")

    host.shelf.during_next_upload = move_on

    host.save("step-1/a", "one")

    assert host.restorable() == {"step-1/a": "one"}


def test_a_disk_without_hard_links_is_mirrored_all_the_same(host, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "another device")

    monkeypatch.setattr(os, "link", refuse)

    host.save("step-1", "one")

    assert host.restorable() == {"step-1": "one"}


def test_a_pruned_entry_stays_until_its_successor_is_stored(host):
    host.save("config", "flags")
    host.save("step-1", "one")

    (host.folder / "step-1").unlink()
    host.save("step-2.tmp", "two")
    assert host.billed() == ["flags", "one"]

    (host.folder / "step-2.tmp").rename(host.folder / "step-2")
    host.rest(0)
    assert host.billed() == ["flags", "one"]

    host.rest()
    assert host.restorable() == {"config": "flags", "step-2": "two"}
    assert host.billed() == ["flags", "two"]


@needs_proc
def test_a_log_that_is_never_closed_does_not_stop_the_pruning(host):
    host.write("events", "")
    with host.held_open("events", "a"):
        host.save("step-1", "one")
        (host.folder / "step-1").unlink()
        host.write("events", "more")
        host.save("step-2", "two")

    assert host.billed() == ["two"]


def test_a_failed_upload_keeps_the_copy_before_and_is_tried_again(host):
    host.save("last", "old")
    host.shelf.during_next_upload = outage
    with pytest.raises(Unreachable):
        host.save("last", "new")
    assert host.restorable() == {"last": "old"}

    host.mirror.sync()

    assert (host.restorable(), host.billed()) == ({"last": "new"}, ["new"])


def test_the_next_attempt_clears_away_an_interrupted_upload(host):
    host.save("step-1", "one")
    host.shelf.write(f"{paths.checkpoint_files(1)}no-manifest/step-2", b"half")
    host.successor().rest()
    assert host.billed() == ["half", "one"]

    host.successor(tidy=True).rest()

    assert (host.restorable(), host.billed()) == ({"step-1": "one"}, ["one"])


def test_the_newest_goes_up_first_and_is_still_the_newest_once_restored(host):
    for name in "bdac":
        host.write(name, name)
    host.rest()

    restored = sorted(host.successor().folder.iterdir(), key=lambda path: path.stat().st_mtime)

    assert [path[-1] for path in host.shelf.uploads] == list("cadb")
    assert [path.name for path in restored] == list("bdac")
