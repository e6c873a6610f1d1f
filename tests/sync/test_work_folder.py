"""`~/work`, and the rest of a home, against their copies in the bucket."""

import contextlib
import json
import os
import shutil
import time

import pytest

from support.snapshot_hosts import SHELF, Disk
from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.host.machine import Machine
from tpuctl.agent.sync.homes.work_folders import WorkFolders
from tpuctl.protocol.hosts import HostConfig
from tpuctl.protocol.work_summary import PERIOD_SECONDS

PREFIX = "work/0000/tpuctl/"
KEY = "-----BEGIN RSA PRIVATE KEY-----\nFAKE\n-----END RSA PRIVATE KEY-----\n"


class Home(Disk):
    def __init__(self, gang):
        self.machine = Machine(gang.root / f"host-{next(gang.serials)}", {})
        super().__init__(self.machine.home / "work", gang.cloud)
        self.folder.mkdir(parents=True)
        self.machine.state.mkdir(parents=True)
        self.restart()

    def restart(self):
        config = HostConfig("c", "id", "p", "z", "c-tpu-1", "tpu", "v2-8", 1, SHELF)
        self.work_folders = WorkFolders(
            self.machine, Identity(config, 0, ()), self.cloud.bucket(), self.cloud
        )
        self.work_folders._writers = self.writers
        self.work_folders.configure(allowed=True, leaving="")

    @contextlib.contextmanager
    def running(self):
        with self.work_folders.run_times.running():
            # A file's times come from a clock that may be a tick behind.
            time.sleep(0.02)
            yield

    def sync(self):
        self.cloud.sleep(PERIOD_SECONDS)
        self.work_folders.step()
        return self

    def leave(self):
        self.work_folders.configure(allowed=True, leaving="it is going")
        self.sync()
        assert self.work_folders.finished

    def stored(self, prefix=PREFIX):
        read = self.cloud.sim.read_object
        return {n[len(prefix) :]: read("shelf", n).decode() for n in self.cloud.names(prefix)}


@pytest.fixture
def home(gang):
    return Home(gang).sync()


@pytest.fixture
def heir(gang, home):
    """A new machine, whose folder has yet to be restored."""
    for name in ("a", "b", "sub/c"):
        home.write(name, f"saved {name}")
    home.sync()
    return Home(gang)


SAVED = {name: f"saved {name}" for name in ("a", "b", "sub/c")}


def test_files_keep_their_names_and_come_back_with_their_modes_and_times(gang, home):
    for name in (".git/HEAD", "project/train.py", "odd\nname", ".tpuctl.json"):
        home.write(name, "mine")
    for name in ("project/pyvenv.cfg", "project/bin/python", "__pycache__/x", ".cache/x"):
        home.write(name, "not mine")
    (home.folder / "project/train.py").chmod(0o755)
    (home.folder / "latest").symlink_to("project")
    os.mkfifo(home.folder / "pipe")
    home.sync()

    heir = Home(gang).sync().sync()

    assert {".git/HEAD", "project/train.py"} < home.stored().keys() and not gang.cloud.holds(
        "not m"
    )
    assert heir.texts() == {n: text for n, text in home.texts().items() if text != "not mine"}
    old, new = ((each.folder / "project/train.py").stat() for each in (home, heir))
    assert (new.st_mode, new.st_mtime_ns) == (old.st_mode, old.st_mtime_ns)
    assert heir.work_folders._bucket.meter.read().sent_bytes == 0


def test_a_key_stays_behind_and_is_named(gang, home):
    home.write("deploy", KEY)
    home.sync().sync()

    assert not gang.cloud.holds("FAKE")
    assert (home.work_folders.summary.keys, home.work_folders.summary.left_out) == (("deploy",), 0)


def test_the_rest_of_the_home_is_saved_but_for_settings_and_what_runs_made(gang, home):
    for name in ("notes.txt", ".bashrc", "run/code/train.py"):
        home.write(f"../{name}")
    with home.running():
        home.write("../made-by-setup/x")
        home.sync()
    home.restart()
    home.sync()

    assert home.stored("home/0000/tpuctl/") == {"notes.txt": "x"}
    assert (Home(gang).sync().machine.home / "notes.txt").read_text() == "x"


def test_what_a_login_makes_during_a_run_is_saved_unless_it_is_in_the_runs_folder(
    gang, home, login
):
    with home.running():
        login(home.write("../notes.txt"), home.write("../mine/a"), home.machine.home / "mine")
        home.write("../mine/by-the-job")
        login(home.write("../clone/.git/index"), home.machine.home / "clone/.git")
        home.sync()

    assert home.stored("home/0000/tpuctl/") == {"notes.txt": "x", "mine/a": "x"}


def test_a_file_that_was_being_uploaded_when_the_agent_died_stays_the_runs(home):
    with home.running():
        home.machine.pins.mkdir()
        (home.machine.pins / "1").hardlink_to(file := home.write("../last.pt"))
        home.restart()

    assert file.stat().st_nlink == 1
    assert home.work_folders.run_times.changed_in_run(file.stat())


def test_the_home_of_a_user_who_has_never_logged_in_is_not_saved(home):
    home.write("../../tpu-runtime/image-file")

    assert home.sync().stored("home/") == {}


def test_a_file_being_rewritten_keeps_its_last_copy_and_a_new_one_goes_up_at_the_end(home):
    home.write("model.pt", "WHOLE")
    home.sync()
    home.hold_open("model.pt", "HAL")
    home.hold_open("data.bin", "so far")

    assert home.sync().stored() == {"model.pt": "WHOLE"}
    home.leave()
    assert home.stored() == {"model.pt": "WHOLE", "data.bin": "so far"}


def test_a_file_that_changes_during_its_upload_never_replaces_the_copy(gang, home):
    home.write("model.pt", "WHOLE")
    home.sync().write("model.pt", "a" * 600_000)
    gang.cloud.before_request = lambda method, _: (
        method == "PUT" and home.write("model.pt", "b" * 600_000)
    )

    assert home.sync().stored() == {"model.pt": "WHOLE"}
    gang.cloud.before_request = lambda *_: None
    assert home.sync().stored() == {"model.pt": "b" * 600_000}


def test_a_work_folder_that_is_itself_a_link_is_not_followed(home, tmp_path):
    home.write(tmp_path / "root-only/shadow")
    home.folder.rmdir()
    home.folder.symlink_to(tmp_path / "root-only")

    assert home.sync().stored() == {}


def test_a_folder_swapped_for_a_link_after_the_scan_is_not_followed(gang, home, tmp_path):
    home.write(tmp_path / "root-only/shadow", "hidden")
    home.write("a")
    home.write("sub/shadow", "mine")

    def swap(*_):
        if not (home.folder / "sub").is_symlink():
            home.remove("sub")
            (home.folder / "sub").symlink_to(tmp_path / "root-only")

    gang.cloud.before_request = swap
    home.sync().sync()

    assert not gang.cloud.holds("hidden")


def test_a_restore_writes_nothing_outside_the_folder(gang, heir, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (heir.folder / "sub").symlink_to(tmp_path / "elsewhere")
    gang.cloud.bucket().write(f"{PREFIX}../escaped", b"x")
    heir.sync()

    assert not list((tmp_path / "elsewhere").iterdir()) and not list(tmp_path.rglob("escaped"))
    assert heir.stored()["sub/c"] == "saved sub/c"


def test_a_half_restored_folder_erases_nothing_even_after_a_restart(gang, heir):
    def outage(_, url):
        if "%2Fb?" in url:
            raise Unreachable("no answer")

    gang.cloud.before_request = outage
    heir.sync()
    assert not heir.work_folders.restored
    heir.restart()
    heir.leave()
    assert heir.stored() == SAVED
    gang.cloud.before_request = lambda *_: None
    heir.restart()
    assert heir.sync().texts() == SAVED and heir.work_folders.restored


def test_a_saved_file_with_the_longest_name_is_kept_beside_a_newer_one(gang, home):
    names = ["é" * 127 + end for end in "ab"]
    for name in names:
        home.write(name, f"saved {name[-1]}")
    home.sync()
    heir = Home(gang)
    for name in names:
        heir.write(name, f"newer {name[-1]}")
    heir.leave()

    wanted = ["newer a", "newer b", "saved a", "saved b"]
    assert sorted(heir.stored().values()) == sorted(heir.texts().values()) == wanted


def test_a_file_written_before_the_restore_replaces_nothing(heir):
    heir.write("a", "newer")
    heir.write("b", "saved b")
    heir.leave()

    assert sorted(heir.stored().values()) == ["newer", *SAVED.values()]
    assert heir.stored()["a"] == "newer" and "saved a" in heir.texts().values()


def test_what_was_changed_or_deleted_while_the_agent_was_down_counts(gang, heir):
    heir.sync().remove("a")
    heir.write("b", "edited")
    gang.cloud.bucket().write(f"{PREFIX}put-there", b"by hand")
    heir.restart()

    expected = {"b": "edited", "sub/c": "saved sub/c", "put-there": "by hand"}
    assert heir.sync().stored() == heir.texts() == expected


@pytest.mark.parametrize("how", ["moved", "replaced", "removed and made again"])
def test_a_folder_that_has_gone_is_restored_and_not_erased(heir, how):
    heir.sync()
    shutil.rmtree(heir.folder) if "removed" in how else heir.folder.rename(heir.machine.root / "x")
    if how != "moved":
        heir.folder.mkdir()

    assert heir.sync().stored() == heir.texts() == SAVED


def test_a_project_that_becomes_an_environment_keeps_its_saved_files(heir):
    heir.sync().write("sub/conda-meta/history")

    assert heir.sync().stored() == SAVED


def test_a_folder_of_format_1_comes_back_with_its_executable_bits(gang):
    index = {"format": 1, "executable": ["go.sh"], "left_out": []}
    for name, text in {"go.sh": "echo", "notes": "n", ".tpuctl.json": json.dumps(index)}.items():
        gang.cloud.bucket().write(PREFIX + name, text.encode())

    home = Home(gang).sync()

    assert home.texts() == {"go.sh": "echo", "notes": "n"}
    assert [os.access(home.folder / name, os.X_OK) for name in ("go.sh", "notes")] == [True, False]
