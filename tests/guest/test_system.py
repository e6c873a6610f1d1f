"""What the operating system does to a job: logind, PAM, a full disk and FUSE."""

import pytest

from support.process_cluster import until

pytestmark = pytest.mark.slow

FILL = "cat /dev/zero >~/.filler || true\n"


def test_a_logout_leaves_the_jobs_shared_memory_alone(tpuctl):
    # logind removes a user's files from /dev/shm this long after their last logout.
    tpuctl.hosts.files["etc/systemd/logind.conf.d/soon.conf"] = "[Login]\nUserStopDelaySec=0\n"
    host = tpuctl.up()
    job = "echo batch >/dev/shm/data; until [ -e /tmp/go ]; do sleep 0.1; done; cat /dev/shm/data"
    run = tpuctl.start("run", tpuctl.job(job))
    run.until(lambda: host.passes("test -e /dev/shm/data"))

    tpuctl("exec", "--", "true")
    states = "loginctl list-sessions --no-legend; loginctl show-user tpuctl -p State"
    until(lambda: host.run(states, check=False).startswith(("State=lingering", "Failed")))
    host.run("touch /tmp/go")

    assert run.finish().stdout.endswith("batch\n")


def test_what_a_login_makes_in_the_home_during_a_setup_is_kept_for_the_next_slice(tpuctl):
    host = tpuctl.up()
    (tpuctl.cwd / "notes").write_text("mine\n")
    setup = """
        mkdir ~/clone; touch ~/clone/a; sudo touch ~/by-root; sudo chown $USER:$USER ~/clone/a
        until [ -e /tmp/go ]; do sleep 0.1; done; cp -a ~/notes ~/copy
    """
    run = tpuctl.start("run", tpuctl.job("id -Gn", setup=setup))
    run.until(lambda: host.passes("test -e /home/tpuctl/by-root"))

    tpuctl("cp", "notes", ":~/notes")
    tpuctl("exec", "--", "sh", "-c", "mkdir ~/mine; echo 1 >~/mine/a; echo 2 >~/clone/patch")
    host.run("touch /tmp/go")

    assert run.finish().stdout.endswith("tpuctl docker\n")
    tpuctl("fetch", "--to", "out")
    assert [path.name for path in (tpuctl.cwd / "out/home").rglob("*")] == ["clone", "patch"]
    tpuctl("down")
    tpuctl.up()
    listing = "cd; cat notes; find * -type f ! -path 'run/*' -printf '%p %g\\n' | sort"
    assert tpuctl("run", "--", "sh", "-c", listing).stdout == (
        "mine\nmine/a tpuctl-login\nnotes tpuctl-login\n"
    )


def test_a_resumed_run_keeps_what_a_login_has_edited_in_the_home(tpuctl):
    tpuctl.up()
    tpuctl("exec", "--", "sh", "-c", "echo draft >~/notes")
    tpuctl("run", "--", "sh", "-c", "cd; for f in config notes state; do echo job >>$f; done")
    tpuctl("exec", "--", "sh", "-c", "echo edited | tee ~/config >~/notes")

    listing = "cd; find * -type f ! -path 'run/*' -printf '%p %g ' -exec tail -1 {} ';' | sort"
    found = tpuctl("run", "--resume", 1, "--", "sh", "-c", f"{listing} | tr -d 0-9").stdout

    assert "were in the way, and are now config.replaced-" in found
    assert [line for line in found.splitlines() if not line.startswith("tpuctl: ")] == [
        "config tpuctl job",
        "config.replaced- tpuctl-login edited",
        "notes tpuctl-login job",
        "notes.replaced- tpuctl-login edited",
        "state tpuctl job",
    ]


def test_a_job_has_the_images_settings_and_keeps_its_limits_under_sudo(tpuctl):
    tpuctl.hosts.files["etc/environment"] = (
        'PATH="/nowhere:/usr/bin"\nGCS_READ_REQUEST_TIMEOUT_SECS=300\nGCS_WRITE_TIMEOUT=1\n'
        'export CLOUDSDK_PYTHON="/usr/bin/python3"\n# GCS_OFF=1\n'
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH=/lib/libtpu.so\n"
    )
    tpuctl.up()
    job = """
        echo "$GCS_READ_REQUEST_TIMEOUT_SECS $GCS_WRITE_TIMEOUT $CLOUDSDK_PYTHON"
        echo "${GCS_OFF-}${TF_PLUGGABLE_DEVICE_LIBRARY_PATH-}"
        echo $(ulimit -n) $(ulimit -l)
        sudo bash -c 'echo $(ulimit -n) $(ulimit -l)'
    """

    output = tpuctl("run", tpuctl.job(job, envs={"GCS_WRITE_TIMEOUT": "2"})).stdout

    *_, passed, withheld, limits, under_sudo = output.splitlines()
    assert (passed, withheld) == ("300 2 /usr/bin/python3", "")
    assert int(limits.split()[0]) > 1024
    assert under_sudo == limits


def test_a_full_disk_stops_neither_the_log_nor_the_next_run_nor_a_limit(tpuctl):
    host = tpuctl.up()
    tpuctl("run", tpuctl.job("true"))
    host.shrink_disk(free=300 * 1024**2)

    failed = tpuctl("run", tpuctl.job(FILL + "seq 50000; echo last words; exit 3"), exit_code=3)

    assert "50000\nlast words\n" in failed.stdout
    assert "code 3: the host's disk is full" in failed.stderr
    assert tpuctl("run", tpuctl.job("rm ~/.filler; echo tidied")).stdout.endswith("tidied\n")

    # Google's service cannot run the script from a full disk. A boot would empty /tmp.
    host.run("rm -r /etc/startup-script /tmp/*; cat /dev/zero >/filler", check=False)
    tpuctl.simulator.reboot(tpuctl.node)
    until(lambda: host.boots == 2)
    tpuctl("extend", "--idle", "1s")
    tpuctl.until_the_slice_is_gone()


def test_gcsfuse_mounts_a_bucket_for_the_job_and_for_no_longer(tpuctl):
    host = tpuctl.up()
    (bucket,) = tpuctl.simulator.state()["objects"]
    mounts = {"/data": f"gs://{bucket}/data/mounted"}
    write = "mkdir /data/part; echo written >/data/part/file; findmnt -no FSTYPE /data"

    first = tpuctl("run", tpuctl.job(write, mounts=mounts))
    second = tpuctl("run", tpuctl.job("sudo cat /data/part/file", mounts=mounts))

    assert first.stdout.endswith("fuse.gcsfuse\n")
    assert tpuctl.simulator.read_object(bucket, "data/mounted/part/file") == b"written\n"
    assert second.stdout.endswith("written\n")
    assert "severity" not in second.stdout
    assert not host.passes("findmnt /data || pgrep gcsfuse")
