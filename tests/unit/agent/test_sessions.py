import os

import pytest

from tpuctl.agent.host import sessions as logins


@pytest.mark.parametrize(
    ("service", "state", "counts"),
    [
        ("sshd", "active", True),
        ("sshd", "opening", True),
        ("sshd", "closing", False),
        ("cron", "active", False),
    ],
)
def test_only_an_open_ssh_session_is_a_login(tmp_path, service, state, counts):
    sessions = tmp_path / "run/systemd/sessions"
    sessions.mkdir(parents=True)
    (sessions / "7").write_text(f"USER=ann\nSTATE={state}\nREMOTE=1\nSERVICE={service}\n")
    os.mkfifo(sessions / "7.ref")

    assert logins.logged_in(tmp_path) is counts


@pytest.mark.parametrize(("text", "port"), [("#Port 2200\n", 22), ("X y\n port 2222\n", 2222)])
def test_the_ssh_port_is_the_one_that_sshd_is_given(tmp_path, text, port):
    (tmp_path / "etc/ssh").mkdir(parents=True)
    (tmp_path / "etc/ssh/sshd_config").write_text(text)

    assert logins.ssh_port(tmp_path) == port
