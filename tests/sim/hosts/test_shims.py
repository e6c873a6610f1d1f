import pytest

USERADD = 'useradd --create-home --home-dir "$TPUCTL_ROOT/home/tpuctl" --shell /bin/bash tpuctl\n'
SETPRIV = "setpriv --reuid=tpuctl --regid=tpuctl --init-groups --"


def test_a_user_is_made_on_the_host_alone(shell, root):
    result = shell(f"id -u tpuctl || echo absent\n{USERADD}id -u tpuctl; chown -R tpuctl: home")

    assert (result.returncode, result.stdout) == (0, "absent\n1001\n")
    assert (root / "home/tpuctl").stat().st_uid == root.stat().st_uid
    assert (root / "etc/passwd").read_text().startswith("tpuctl:")


@pytest.mark.parametrize("prefix", [SETPRIV, "sudo -E A=1", "sudo -u tpuctl --"])
def test_a_change_of_user_becomes_the_command(shell, prefix):
    result = shell(f"{USERADD}echo $$; exec {prefix} sh -c 'echo $$; exit 7'")

    before, after = result.stdout.split()
    assert (result.returncode, after) == (7, before)


def test_system_packages_are_skipped_with_a_note(shell):
    result = shell(
        "apt-get -o DPkg::Lock::Timeout=60 update\n"
        "sudo apt-get -o DPkg::Lock::Timeout=60 install -y python3-venv"
    )

    assert result.returncode == 0
    assert "skipped python3-venv" in result.stdout


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"{SETPRIV} true", "failed to parse reuid"),
        (f"{USERADD}setpriv --regid=tpuctl true", "--init-groups"),
        (USERADD + USERADD, "already exists"),
        ('useradd -m -d "$TPUCTL_ROOT-other" tpuctl', "outside this simulated host"),
        ("useradd --frobnicate tpuctl", "unrecognized option"),
        ("chown -R tpuctl: home", "invalid user"),
        ("chown root: missing", "No such file"),
        ("sudo --frobnicate true", "unrecognized option"),
        ("apt-get install -y python3-venv", "update first"),
        ("apt-get update; apt install python3-venv", "Add -y"),
        ("apt-get --frobnicate update", "not understood"),
        ("systemctl daemon-reload", "host is down"),
    ],
)
def test_mistakes_fail_as_on_a_real_host(shell, script, message):
    result = shell(script)

    assert result.returncode != 0
    assert message in result.stderr


@pytest.mark.parametrize("name", ["shutdown", "reboot", "poweroff", "halt"])
def test_the_machine_cannot_be_switched_off(shell, root, name):
    # Run by path, so that a missing shim fails the test and does nothing worse.
    result = shell(f"command -v {name}; sbin/{name}")

    assert result.stdout == f"{root}/sbin/{name}\n"
    assert (result.returncode, "refused" in result.stderr) == (1, True)
