import os
import shutil

import pytest

from support.shelf import Shelf
from tpuctl.agent.gcp.http import Unreachable
from tpuctl.agent.sync.work_copy import Allowance, WorkCopy
from tpuctl.agent.sync.work_folder import WorkFolder

PREFIX = "work/0000/ann/"


class Host:
    """A disk. Each `boot` is a new agent on it."""

    def __init__(self, root, shelf, allowance=None):
        self.root, self.shelf, self.allowance = root, shelf, allowance
        self.work = root / "home/work"
        self.work.mkdir(parents=True)
        self.boot()

    def boot(self):
        home, state = self.root / "home", self.root / "state"
        self.copy = WorkCopy(self.shelf, PREFIX, home, state, allowance=self.allowance)

    def write(self, files):
        for name, text in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(text)

    def texts(self):
        files = (path for path in self.work.rglob("*") if path.is_file())
        return {path.relative_to(self.work).as_posix(): path.read_text() for path in files}

    def saved(self):
        self.copy.sync()
        return {name: text for name, text in self.shelf.texts(PREFIX).items() if name[0] != "."}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "first", Shelf())


@pytest.fixture
def heir(host, tmp_path):
    """The next slice's host, after the first has saved two files."""
    host.write({"a": "1", "src/b": "2"})
    (host.work / "a").chmod(0o755)
    host.copy.sync()
    return Host(tmp_path / "second", host.shelf)


def test_dotfiles_environments_links_and_pipes_stay_behind(host, tmp_path):
    (tmp_path / "secret").write_text("root's")
    skipped = (".env", ".git/HEAD", "a/.hidden", "env/pyvenv.cfg", "env/lib/x", "c/conda-meta/x")
    host.write({"a/train.py": "code", **dict.fromkeys(skipped, "")})
    (host.work / "file").symlink_to(tmp_path / "secret")
    (host.work / "folder").symlink_to(tmp_path)
    os.mkfifo(host.work / "pipe")

    assert host.saved() == {"a/train.py": "code"}


def test_a_work_folder_that_is_itself_a_link_is_not_followed(host, tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/secret").write_text("root's")
    host.work.rmdir()
    host.work.symlink_to(tmp_path / "private")

    assert host.saved() == {}


def test_a_folder_swapped_for_a_link_after_the_scan_is_not_followed(host, tmp_path):
    (tmp_path / "b").write_text("root's")
    host.write({"a": "1", "src/b": "22"})

    def swap():
        shutil.rmtree(host.work / "src")
        (host.work / "src").symlink_to(tmp_path)

    host.shelf.during_next_upload = swap

    assert host.saved() == {"a": "1"}


def test_a_restore_writes_nothing_outside_the_folder(heir, tmp_path):
    (tmp_path / "outside").mkdir()
    (heir.work / "src").symlink_to(tmp_path / "outside")
    for name in ("../up", ".ssh/authorized_keys", "/rooted"):
        heir.shelf.write(PREFIX + name, b"planted")

    assert heir.saved()["src/b"] == "2"
    assert list((tmp_path / "outside").iterdir()) == []
    assert sorted(path.name for path in heir.work.iterdir()) == ["a", "src"]
    assert list(heir.work.parent.iterdir()) == [heir.work]


@pytest.mark.parametrize("allowance", [Allowance(bytes=4), Allowance(files=2)])
def test_the_smaller_files_win_and_the_rest_are_named(tmp_path, allowance):
    host = Host(tmp_path, Shelf(), allowance)
    host.write({"big\x1b[2J": "12345", "one": "1", "two": "12", "three": "123", "new\nline": ""})

    assert host.saved() == {"one": "1", "two": "12"}
    assert host.copy.summary.omission == "big?[2J, three, new?line"


def test_a_file_that_outgrows_the_limit_keeps_its_older_copy(tmp_path):
    host = Host(tmp_path, Shelf(), Allowance(bytes=4))
    host.write({"log": "1"})
    host.copy.sync()
    host.write({"log": "12345"})

    assert host.saved() == {"log": "1"}
    assert host.copy.summary.biggest == ("log",)


def test_a_restore_keeps_the_executable_bit_and_sends_nothing_back(heir):
    heir.shelf.uploads.clear()
    heir.copy.sync()
    heir.boot()
    heir.copy.sync()

    assert heir.texts() == {"a": "1", "src/b": "2"}
    assert [os.access(heir.work / name, os.X_OK) for name in ("a", "src/b")] == [True, False]
    assert heir.shelf.uploads == []


def test_a_half_restored_folder_erases_nothing_even_after_a_restart(heir):
    download = heir.shelf.download

    def only_one(path, file):
        if heir.texts():
            raise Unreachable("outage")
        download(path, file)

    heir.shelf.download = only_one
    with pytest.raises(Unreachable):
        heir.copy.sync()
    heir.boot()
    heir.write({"new": "3"})
    heir.copy.sync(restoring=lambda: False)

    assert len(heir.texts()) == 2
    assert {"a": "1", "src/b": "2", "new": "3"}.items() <= heir.shelf.texts(PREFIX).items()


def test_a_file_written_before_the_restore_replaces_nothing(heir):
    heir.write({"a": "newer", "src/b": "2"})

    assert sorted(heir.saved().values()) == ["1", "2", "newer"]
    assert heir.texts() == heir.saved()
    assert heir.texts()["a"] == "newer"


def test_a_file_deleted_while_the_agent_was_down_goes_from_the_bucket(heir):
    heir.copy.sync()
    (heir.work / "a").unlink()
    heir.boot()

    assert heir.saved() == heir.texts() == {"src/b": "2"}


@pytest.mark.parametrize("replaced", [False, True])
def test_a_folder_that_was_moved_away_is_restored_and_not_erased(heir, replaced):
    heir.copy.sync()
    heir.work.rename(heir.root / "elsewhere")
    if replaced:
        heir.work.mkdir()

    assert heir.saved() == heir.texts() == {"a": "1", "src/b": "2"}


def test_a_folder_that_is_removed_and_made_again_is_restored_not_emptied(heir):
    before = heir.saved()
    # Held open, so that a file system with no generations cannot reuse the inode.
    held = os.open(heir.work, os.O_RDONLY) if not has_generations(heir.work) else None
    shutil.rmtree(heir.work)
    heir.work.mkdir()

    assert heir.saved() == before == heir.texts()
    if held is not None:
        os.close(held)


def has_generations(folder):
    return WorkFolder(folder.parent).scan().identity >> 64 != 0


def test_a_project_that_becomes_an_environment_keeps_its_saved_files(heir):
    before = heir.saved()

    heir.write({"src/pyvenv.cfg": ""})

    assert heir.saved() == before
