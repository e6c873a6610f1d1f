"""Copies, against a real OpenSSH server."""

import asyncio
import os
import sys
from pathlib import Path

import asyncssh
import pytest

from support.sshd import needs_sshd
from tpuctl.ssh import copying, download
from tpuctl.ssh.download import Download
from tpuctl.ssh.sftp_pool import SftpPool, SharedFile
from tpuctl.ssh.target import ConnectionLost
from tpuctl.ssh.upload import Upload

pytestmark = needs_sshd


@pytest.fixture
def here(tmp_path):
    (tmp_path / "laptop").mkdir()
    return tmp_path / "laptop"


@pytest.fixture
def cp(sshd, access, here):
    def copy(*paths):
        *sources, destination = paths
        upward = destination.startswith(":")
        copier = (
            Upload(here, sources, destination)
            if upward
            else Download(here, sources, destination, by_worker=False)
        )
        return copying.copy(access, [sshd.target()], copier, "to" if upward else "from").hosts[0]

    return copy


def tree(folder):
    def content(path):
        if path.is_symlink():
            return path.readlink()
        return path.is_dir() or (path.read_bytes(), path.stat().st_mode & 0o700)

    return {str(path.relative_to(folder)): content(path) for path in folder.rglob("*")}


def test_a_folder_goes_up_and_comes_back_the_same(sshd, here, cp):
    source = here / "src"
    (source / "deep/empty").mkdir(parents=True)
    (source / "deep/big").write_bytes(os.urandom(2 * copying.CHUNK_BYTES + 1))
    (source / "deep/link").symlink_to("../run me*")
    (source / "run me*").touch(0o755)
    (source / ("é" * 127)).write_text("a name as long as any")

    up, down = cp("src", ":"), cp(":src", "back")

    assert (up.error, down.error, up.files, down.files) == (None, None, 4, 4)
    assert tree(source) == tree(sshd.work / "src") == tree(here / "back")


def test_paths_mean_what_they_do_to_cp(sshd, here, cp):
    (here / "dir").mkdir()
    (here / "dir/a").write_text("a")

    cp("dir/a", ":new/name")
    cp("dir/a", ":~/folder/")
    cp("dir/.", f":{sshd.work}/new")
    cp(":new/name", ":~/folder/a", "both")

    assert sorted(tree(sshd.work)) == ["new", "new/a", "new/name"]
    assert sorted(tree(here / "both")) == ["a", "name"]
    assert "~/work/nope: No such file" in cp(":nope", ".").error.cause


def test_a_download_leaves_out_links_that_lead_elsewhere(sshd, here, cp):
    (sshd.work / "out/sub").mkdir(parents=True)
    links = {"absolute": here, "up": "..", "sub/top": "..", "sub/twice": "top/.."}
    for name, leads_to in links.items():
        (sshd.work / "out" / name).symlink_to(leads_to)
    os.mkfifo(sshd.work / "out/pipe")

    result = cp(":out", "got")

    assert sorted(tree(here / "got")) == ["sub", "sub/top"]
    assert len(result.skipped) == 4 and result.error is None


def test_a_download_writes_through_no_link_that_is_already_there(sshd, here, cp):
    for folder in (sshd.work / "out/sub", here / "out", here / "private"):
        folder.mkdir(parents=True)
    for file in (sshd.work / "out/sub/file", sshd.work / "file"):
        file.write_text("theirs")
    (here / "out/sub").symlink_to("../private")
    (here / "file").symlink_to("private/file")

    assert "through this symbolic link" in cp(":out", ".").error.cause
    assert cp(":file", ".").error is None
    assert tree(here / "private") == {}


def test_a_host_cannot_name_a_file_outside_the_target(sshd, here, cp, monkeypatch):
    async def lie(*_):
        return [asyncssh.SFTPName(b"../stolen", attrs=asyncssh.SFTPAttrs(permissions=0o100644))]

    (sshd.work / "out").mkdir(parents=True)
    (sshd.work / "stolen").touch()
    monkeypatch.setattr(asyncssh.SFTPClient, "readdir", lie)

    assert "not a valid file name" in cp(":out", "got").error.cause
    assert sorted(tree(here)) == ["got"]


@pytest.mark.parametrize("size", [3 * copying.CHUNK_BYTES, 3 * copying.LARGE_BYTES])
@pytest.mark.parametrize(("paths", "call"), [(("f", ":"), "write"), ((":f", "."), "read")])
def test_a_copy_that_is_cut_short_leaves_the_old_file(
    sshd, here, cp, monkeypatch, paths, call, size
):
    sshd.work.mkdir()
    source, sink = (here, sshd.work) if call == "write" else (sshd.work, here)
    (source / "f").write_bytes(bytes(size))
    (sink / "f").write_text("old")
    transfer = getattr(asyncssh.SFTPClientFile, call)

    async def then_cut(*arguments):
        result = await transfer(*arguments)
        sshd.cut()
        return result

    monkeypatch.setattr(asyncssh.SFTPClientFile, call, then_cut)

    assert isinstance(cp(*paths).error, ConnectionLost)
    assert (sink / "f").read_text() == "old" and sorted(tree(here)) == ["f"]


@pytest.fixture
def clients(monkeypatch):
    """Those that copy a part. Each waits for a second one, as it would on a slow link."""
    used, opened = set(), SharedFile.on
    monkeypatch.setattr(copying, "CHUNK_BYTES", 512 * 1024)

    async def on(self, client):
        handle = await opened(self, client)
        used.add(client)
        async with asyncio.timeout(60):
            while len(used) < 2:
                await asyncio.sleep(0.01)
        return handle

    monkeypatch.setattr(SharedFile, "on", on)
    return used


def test_a_large_file_takes_several_connections_each_way(sshd, here, cp, clients):
    (here / "large").write_bytes(os.urandom(copying.LARGE_BYTES * 3 // 2 + 1))
    (here / "large").chmod(0o500)

    up = cp("large", ":")
    clients.clear()
    down = cp(":large", "back/")

    assert (up.error, down.error, up.bytes) == (None, None, down.bytes)
    assert tree(sshd.work) == tree(here / "back") == {"large": tree(here)["large"]}


def test_a_file_that_is_replaced_during_its_download_is_not_mixed(
    sshd, here, cp, clients, monkeypatch
):
    sshd.work.mkdir()
    size, on = 2 * copying.LARGE_BYTES, SharedFile.on
    (sshd.work / "latest").write_bytes(b"1" * size)
    (sshd.work / "next").write_bytes(b"2" * size)

    async def then_replace(self, client):
        if clients and (sshd.work / "next").exists():
            (sshd.work / "next").replace(sshd.work / "latest")
        return await on(self, client)

    monkeypatch.setattr(SharedFile, "on", then_replace)

    assert cp(":latest", ".").error is None
    assert (here / "latest").read_bytes() == b"1" * size and not (sshd.work / "next").exists()


@pytest.mark.parametrize("paths", [("f", ":"), (":f", ".")])
def test_a_large_file_that_shrinks_is_refused(sshd, here, cp, monkeypatch, paths):
    sshd.work.mkdir()
    source, sink = (here, sshd.work) if paths[1] == ":" else (sshd.work, here)
    (source / "f").write_bytes(bytes(copying.LARGE_BYTES + 2))
    (sink / "f").write_text("old")
    before, in_parts = tree(sink), copying.in_parts

    async def shrunk(*arguments):
        os.truncate(source / "f", copying.LARGE_BYTES + 1)
        return await in_parts(*arguments)

    monkeypatch.setattr(copying, "in_parts", shrunk)

    assert "shrank while it was copied" in cp(*paths).error.cause
    assert tree(sink) == before


def test_a_host_that_allows_one_connection_and_no_command_is_only_slower(
    sshd, here, cp, monkeypatch
):
    sshd.work.mkdir()
    (sshd.work / "f").write_bytes(os.urandom(2 * copying.LARGE_BYTES))
    with (sshd.folder / "config").open("a") as config:
        config.write(f"ForceCommand internal-sftp -d {sshd.home}\n")
    monkeypatch.setattr(download, "_HOLD_SECONDS", 0.1)
    expect = SftpPool.expect

    def drop_the_others(self, size):
        sshd.to_drop = 100
        expect(self, size)

    monkeypatch.setattr(SftpPool, "expect", drop_the_others)

    assert cp(":f", ".").error is None
    assert tree(here) == tree(sshd.work)


@pytest.mark.parametrize("size", [600_000, copying.LARGE_BYTES + 1])
@pytest.mark.parametrize(("paths", "call"), [(("log", ":"), "write"), ((":log", "."), "read")])
def test_a_file_that_never_stops_growing_is_copied_as_it_was(
    sshd, here, cp, monkeypatch, paths, call, size
):
    sshd.work.mkdir()
    source, sink = (here, sshd.work) if call == "write" else (sshd.work, here)
    (source / "log").write_bytes(os.urandom(size))
    before, request = tree(source), getattr(asyncssh.sftp.SFTPClientHandler, call)

    async def grow_first(*arguments):
        with (source / "log").open("ab") as log:
            log.write(b"one more line\n")
        return await request(*arguments)

    monkeypatch.setattr(asyncssh.sftp.SFTPClientHandler, call, grow_first)

    assert cp(*paths).error is None
    assert tree(sink) == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
@pytest.mark.parametrize("paths", [("/proc/version", ":"), (":/proc/version", ".")])
def test_a_file_that_gives_no_size_is_read_to_its_end(sshd, here, cp, paths):
    assert cp(*paths).error is None
    copy = (sshd.work if paths[1] == ":" else here) / "version"
    assert copy.read_text() == Path("/proc/version").read_text()


@pytest.mark.parametrize("sizes", [[3 * copying.LARGE_BYTES], [2 * copying.CHUNK_BYTES] * 6])
@pytest.mark.parametrize(("paths", "call"), [(("d", ":"), "write"), ((":d", "."), "read")])
def test_the_other_connections_finish_what_a_dropped_spare_began(
    sshd, here, cp, monkeypatch, paths, call, sizes
):
    sshd.work.mkdir()
    source, sink = (here, sshd.work) if call == "write" else (sshd.work, here)
    (source / "d").mkdir()
    for number, size in enumerate(sizes):
        (source / "d" / str(number)).write_bytes(os.urandom(size))
    transfer, dropped = getattr(asyncssh.SFTPClientFile, call), asyncio.Event()
    pools, expect = [], SftpPool.expect
    monkeypatch.setattr(SftpPool, "expect", lambda pool, n: pools.append(pool) or expect(pool, n))

    async def drop_a_spare(file, *arguments):
        if file._handler is pools[0].first._handler:
            async with asyncio.timeout(60):
                await dropped.wait()
        result = await transfer(file, *arguments)
        if not dropped.is_set():
            dropped.set()
            file._handler._writer.channel.get_connection().abort()
            return await transfer(file, *arguments)
        return result

    monkeypatch.setattr(asyncssh.SFTPClientFile, call, drop_a_spare)

    assert cp(*paths).error is None
    assert dropped.is_set() and tree(sink) == tree(source)


def test_a_long_copy_reports_its_bytes(sshd, access, here, monkeypatch):
    (here / "large").write_bytes(bytes(6_000_000))
    events, close = [], SharedFile.close
    monkeypatch.setattr(copying, "_REPORT_SECONDS", 0.01)

    async def close_once_reported(self):
        async with asyncio.timeout(60):
            while not any("6.0 MB of 6.0 MB" in event.message for event in events):
                await asyncio.sleep(0.01)
        await close(self)

    monkeypatch.setattr(SharedFile, "close", close_once_reported)

    result = copying.copy(
        access, [sshd.target()], Upload(here, ["large"], ":"), "to", events.append
    )

    assert result.hosts[0].error is None and events[-1].level == "over"
