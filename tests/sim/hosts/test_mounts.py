import subprocess

import pytest

from tpuctl.sim.hosts import shim_installer
from tpuctl.sim.server import HttpServer, Server


@pytest.fixture
def host(cloud, root, monkeypatch):
    """Runs a script with the shims of a host whose account is an Editor."""
    cloud.create_bucket()
    for name in ("top", "set/a", "set/deep/b", "set/../../escape", "other/c"):
        cloud.upload(name, name.encode())
    cloud.create_instance()
    cloud.advance(1)
    cloud.sim.page_size = 2
    (root / "mnt").mkdir()
    with Server(cloud.sim) as api, HttpServer(cloud.hosts.guests[0].metadata) as metadata:
        monkeypatch.setenv("GCE_METADATA_HOST", f"127.0.0.1:{metadata.port}")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", api.url)
        shim_installer.install(root, *shim_installer.describe_python(), control_socket="run/none")
        # Nothing but shims is on the PATH, so a missing one cannot fall through to the real thing.
        options = {"cwd": root, "env": {"PATH": f"{root}/sbin"}, "capture_output": True}
        yield lambda script: subprocess.run(["/bin/sh", "-ec", script], text=True, **options)


def contents(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_mount_is_a_copy_that_unmounting_removes(host, root):
    result = host("gcsfuse --implicit-dirs --only-dir set -o ro --uid 1 shelf mnt; mountpoint mnt")

    assert (result.returncode, "is a copy of gs://shelf/set/" in result.stderr) == (0, True)
    assert contents(root / "mnt") == ["a", "deep", "deep/b"]
    assert (root / "mnt/deep/b").read_text() == "set/deep/b"
    assert (root / "mnt/a").stat().st_mode & 0o777 == 0o444
    assert host("fusermount -u mnt; mountpoint -q mnt").returncode == 32
    assert contents(root / "mnt") == []


def test_folders_are_hidden_without_implicit_dirs(host, root):
    host("gcsfuse shelf mnt")

    assert contents(root / "mnt") == ["top"]


def test_a_mount_has_the_machines_rights(cloud, host):
    cloud.sim.set_roles(cloud.sim.default_service_account, [])

    assert "storage.objects.list" in host("gcsfuse shelf mnt").stderr


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("gcsfuse --implicit shelf mnt", "unrecognized arguments"),
        ("gcsfuse -o sideways shelf mnt", "unknown mount option"),
        ("gcsfuse gs://shelf mnt", "not a bucket's name"),
        ("gcsfuse shelf absent", "not a directory"),
        ("gcsfuse shelf ..", "outside this simulated host"),
        ("umount ..", "outside this simulated host"),
        ("fusermount3 -u mnt", "not mounted"),
    ],
)
def test_mistakes_are_refused(host, script, message):
    result = host(script)

    assert (result.returncode, message in result.stderr) == (1, True)
