"""A real agent sees a login, and its own threads save and restore `~/work`."""

import subprocess

import pytest

from support.process_cluster import ONE_HOST, until, up

pytestmark = pytest.mark.slow


def shell(root, *flags):
    """What a login shell on that host prints, followed by the folder that it is in."""
    home = root / "home/tpuctl"
    command = ["bash", "--norc", *flags, "-c", '. "$TPUCTL_ROOT/etc/profile.d/tpuctl.sh"; pwd']
    variables = {"HOME": str(home), "TPUCTL_ROOT": str(root), "PATH": "/usr/bin:/bin"}
    return subprocess.run(
        command,
        cwd=home,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
        start_new_session=True,
    ).stdout


def test_a_login_lands_in_work_which_is_restored_and_which_down_saves(tpuctl):
    tpuctl(*up(ONE_HOST, "--tpu-only"))
    root = tpuctl.host_folder(0)
    (root / "run/systemd/sessions").mkdir(parents=True, exist_ok=True)
    (root / "run/systemd/sessions/1").write_text("USER=tpuctl\nSERVICE=sshd\nSTATE=active\n")
    until(lambda: "an SSH login on worker 0" in tpuctl("status").stdout)

    greeting = shell(root, "-i")
    assert "other files are lost" in greeting and "is deleted after 1h" in greeting
    assert greeting.endswith(f"{root}/home/tpuctl/work\n")
    assert shell(root) == f"{root}/home/tpuctl\n"

    # A new home brings a round at once, which spares this test a minute or a second cluster.
    notes = root / "home/tpuctl/work/notes.txt"
    notes.write_text("mine")
    (root / "home/ann").mkdir()
    until(lambda: tpuctl.objects("work/"))
    notes.parent.rename(root / "tmp/moved")
    (root / "home/bob").mkdir()
    until(notes.exists)
    assert notes.read_text() == "mine"

    notes.with_name("last.txt").write_text("just before down")
    assert "2 files from ~/work" in tpuctl("down").stdout
    assert tpuctl.objects("work/") == ["work/0000/tpuctl/last.txt", "work/0000/tpuctl/notes.txt"]
