"""A tree of many files is read, uploaded and unpacked only where it changed, and is never stale."""

import os
import random
import shutil
import subprocess
from collections import Counter
from contextlib import closing

import pytest

from support.snapshot_hosts import SHELF, Cloud
from support.stage import UP_SMALL
from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.host.machine import Machine
from tpuctl.agent.run.setup_cache import SetupCache
from tpuctl.agent.run.workspace import Workspace
from tpuctl.events import ignore
from tpuctl.jobspec.bundle import cache, credentials, members
from tpuctl.jobspec.bundle.pack import Bundle
from tpuctl.jobspec.used_files import ShippedFiles
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.hosts import HostConfig
from tpuctl.protocol.runs.records import RunRequest
from tpuctl.runs import code_upload
from tpuctl.runs.record.stored_code import read_code

TOKEN = "hf_" + "aB3" * 12


def put(folder, name, text="x"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


def contents(folder):
    def describe(path):
        if path.is_symlink():
            return path.readlink()
        return path.lstat().st_mode, path.is_file() and path.read_bytes()

    return {path.relative_to(folder).as_posix(): describe(path) for path in folder.rglob("*")}


def keeping_times(file, text):
    before = file.stat()
    # Within one tick of the kernel's clock nothing would differ, which the settling time is for.
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text(text)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


class LaptopStore:
    def __init__(self, bucket):
        self.location, self.entries, self.write = bucket.location, bucket.entries, bucket.write

    def upload(self, path, file):
        self.write(path, file.read_bytes())


class Project:
    """A laptop's folder and one host, with the real code between them."""

    def __init__(self, root, cloud):
        self.root, self.folder, self.cloud, self.store = root, root / "job", cloud, cloud.bucket()
        for number in range(12):
            put(self.folder, f"part-{number % 3}/file-{number}.py", f"n = {number % 10}")

    def bundle(self):
        return Bundle.of({"": self.folder}, home=self.root / "home")

    def upload(self):
        self.cloud.sleep(2)
        bundle = self.bundle()
        new = not code_upload.is_stored(self.store, bundle)
        return code_upload.upload(LaptopStore(self.store), bundle, ignore, new=new)

    def unpack(self, path, host="host"):
        config = HostConfig("c", "id", "p", "z", "c-tpu-1", "tpu", "v2-8", 1, SHELF)
        request = RunRequest(1, "1-job-abcd", "job", "id", 0.0, "true", bundle=path)
        space = Workspace(Machine(self.root / host, {}), Identity(config, 0, ()), request, 1)
        space.unpack_code(self.store)
        SetupCache(space).reuse()
        return space

    def run(self):
        """Returns the host's folder, once it is seen to be what a run with no caches would get."""
        path, fresh = self.upload(), Bundle.of({"": self.folder})
        assert path == paths.bundle(fresh.digest)
        assert read_code(self.store, path).versions == fresh.versions
        fresh.write(archive := self.root / "fresh.tar.gz")
        self.store.write(whole := paths.bundle(f"{int(self.cloud.now):x}"), archive.read_bytes())
        expected = contents(self.unpack(whole, f"host-{self.cloud.now}").code)
        code = self.unpack(path).code
        assert contents(code) == expected
        assert expected.keys() >= fresh.members.keys()
        return code


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "WORTH_SAVING", 1)
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -1.0)
    with closing((cloud := Cloud()).sim):
        yield Project(tmp_path, cloud)


@pytest.fixture
def reads(monkeypatch):
    """How often the laptop has opened each file."""
    counts, member, head = Counter(), members._member, Bundle.head

    def count(path):
        counts[path.rpartition("/")[2]] += 1

    monkeypatch.setattr(members, "_member", lambda *given: count(given[0]) or member(*given))
    monkeypatch.setattr(Bundle, "head", lambda *given: count(given[1]) or head(*given))
    return counts


def test_only_an_edited_file_is_read_uploaded_and_unpacked_again(project, reads):
    def scan():
        bundle = project.bundle()
        return credentials.tokens_in_files(bundle, ()), ShippedFiles(bundle).containing("gs://")

    scan()
    first = project.upload()
    before = (project.unpack(first).code / "part-1/file-1.py").stat()
    reads.clear()
    put(project.folder, "part-0/file-0.py", f"login('{TOKEN}')")

    assert scan() == ({"part-0/file-0.py": {TOKEN}}, [])
    second, urls = project.upload(), []
    assert set(reads) == {"file-0.py"}
    assert [entry.note for entry in project.store.entries(second)] == [first]
    project.cloud.before_request = lambda _, url: urls.append(url)
    code = project.unpack(second).code
    assert TOKEN in (code / "part-0/file-0.py").read_text()
    assert (code / "part-1/file-1.py").stat() == before
    assert not any(first.rpartition("/")[2] in url for url in urls)


def test_an_edit_that_keeps_the_size_and_the_time_is_seen_on_both_sides(project):
    code = project.run()
    keeping_times(project.folder / "part-0/file-0.py", "n = A")
    keeping_times(code / "part-1/file-1.py", "n = B")

    project.run()


def test_a_file_that_has_just_changed_is_read_again(project, reads, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", 3600.0)
    project.bundle(), project.bundle()

    assert set(reads.values()) == {2}


def test_a_search_is_repeated_for_a_new_secret_and_learns_nothing_from_a_changed_file(project):
    put(project.folder, "a.py", "key = 'a-long-enough-secret'")
    assert credentials.tokens_in_files(project.bundle(), ()) == {}
    bundle = project.bundle()
    put(project.folder, "a.py", "key = 'being-edited-for-now'")
    assert credentials.tokens_in_files(bundle, ["a-long-enough-secret"]) == {}
    put(project.folder, "a.py", "key = 'a-long-enough-secret'")

    assert "a.py" in credentials.tokens_in_files(project.bundle(), ["a-long-enough-secret"])
    assert not any(b"long-enough" in f.read_bytes() for f in project.root.glob("home/*/*"))


@pytest.mark.slow
@pytest.mark.parametrize("with_git", [False, True])
def test_whatever_the_user_and_the_last_job_change_the_host_gets_the_users_files(project, with_git):
    rng, names = random.Random(with_git), ["a", "a/b", "a/b/c", "d.log", "e\udcff", "part-0/f.py"]
    if with_git:
        subprocess.run(["git", "init", "-q", project.folder], check=True)

    def change(folder):
        path = folder / rng.choice(names)
        for each in (*path.relative_to(folder).parents[-2::-1], None):
            target = folder / each if each else path
            if target.is_symlink() or target.is_file():
                target.unlink()
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        other = rng.choice(sorted(folder.glob("part-*/file-*")))
        ignore_file = rng.choice([".gitignore", ".tpuctlignore", "part-2/.gitignore"])
        rule = rng.choice(["*.log", "a/", "!d.log", "part-1", "file-*", ""])
        changes = [
            lambda: path.write_text(str(rng.random())),
            lambda: path.write_text(TOKEN),
            lambda: path.symlink_to(os.path.relpath(other, path.parent)),
            lambda: path.mkdir(),
            lambda: shutil.copy(other, path) and other.chmod(rng.choice([0o755, 0o600])),
            lambda: other.rename(other.with_name(f"file-{rng.random()}")),
            lambda: other.parent.chmod(0o700),
            lambda: keeping_times(other, f"n = {rng.randrange(10)}"),
            lambda: put(folder, ignore_file, rule),
        ]
        rng.choice(changes)()

    for _ in range(30):
        code = project.run()
        for folder in (project.folder, project.folder, code, code):
            change(folder)


def test_damaged_caches_and_a_deleted_base_cost_only_time(project):
    project.run()
    base = project.upload()
    put(project.folder, "new")
    project.run()
    project.store.delete(base)
    project.run()
    for pattern in ("home/*/*", "host/var/lib/tpuctl/code/base.tar", "host/var/lib/tpuctl/code/*"):
        for file in project.root.glob(pattern):
            file.write_bytes(file.read_bytes().replace(b"n = ", b"m = ").replace(b"SQL", b"???"))
            os.truncate(file, file.stat().st_size - 1)
        shutil.rmtree(project.root / "host/home/tpuctl/run/code/part-2")
        put(project.folder, "new", pattern)
        project.run()


def test_setups_files_return_under_the_code_and_links_are_not_followed(project, tmp_path):
    space = project.unpack(path := project.upload())
    with SetupCache(space).recording():
        put(space.code, "part-0/built.so"), put(space.code, "later.py", "setup's")
    shutil.rmtree(space.code / "part-1")
    put(tmp_path, "elsewhere/precious")
    (space.code / "part-1").symlink_to(tmp_path / "elsewhere")
    put(space.code, "part-0/built.so", "changed by the job"), put(space.outputs, "old")
    put(project.folder, "later.py", "the user's")

    code = project.unpack(project.upload()).code

    assert (code / "part-0/built.so").read_text() == "x" and contents(space.outputs) == {}
    assert (code / "later.py").read_text() == "the user's"
    assert list(contents(tmp_path / "elsewhere")) == ["precious"]
    assert (project.unpack(path).code / "later.py").read_text() == "setup's"
    assert contents(project.unpack(None).code).keys() == {"part-0", "part-0/built.so", "later.py"}


@pytest.mark.slow
def test_a_run_of_changes_is_compared_and_repeated_after_its_bucket_has_gone(tpuctl, monkeypatch):
    tpuctl.ok(UP_SMALL)
    monkeypatch.setattr(cache, "WORTH_SAVING", 1)
    put(tpuctl.folder, "kept.py"), put(tpuctl.folder, "gone.py")
    tpuctl.ok("run --to ../out -- train")
    (tpuctl.folder / "gone.py").rename(tpuctl.folder / "new.py")
    tpuctl.ok("run --to ../out -- train")
    tpuctl.ok("down --purge -y")

    out = tpuctl.ok("compare 1 2").out
    assert "gone.py" in out and "new.py" in out and "kept" not in out
    tpuctl.ok(UP_SMALL)
    second = tpuctl.ok("runs --json").json[1]["id"]
    assert tpuctl.ok(f"rerun {second} --dry-run --json").json["files"] == 2
