"""py-spy is really installed, and a run is entered through real sudo, also in a container."""

import pexpect
import pytest

from guest.registry import Registry
from guest.test_python import NOWHERE, offer_python
from support.executable import EXECUTABLE

pytestmark = [pytest.mark.slow, pytest.mark.long]

SECRET = "a-password-0123456789"
STUCK = """
    import time

    def read_shard():
        print("stuck", flush=True), time.sleep(600)

    read_shard()
"""
FACTS = ("--run", "1", "--shell", "--", "echo $(id -u) $PASSWORD $(ls train.py) $(type -P python)")


def start(tpuctl, **keys):
    tpuctl.environment["PASSWORD"] = SECRET
    job = tpuctl.job("python train.py", {"train.py": STUCK}, secrets=["PASSWORD"], **keys)
    tpuctl.start("run", job).until_printed("stuck")


def test_a_job_in_a_container(tpuctl):
    host = tpuctl.up()
    start(tpuctl, image=Registry(host).push("train", "USER 1234", python=True))

    assert "  train.py\n    read_shard  train.py:5\n" in tpuctl("stacks").stdout
    assert tpuctl("exec", *FACTS).stdout == f"1234 {SECRET} train.py /usr/local/bin/python\n"
    on_disk = f"grep -rlsF -D skip {SECRET} /var/lib/tpuctl /run/tpuctl /var/log /opt/tpuctl"
    assert host.run(on_disk, check=False) == ""
    use_a_shell(tpuctl)
    tpuctl("cancel")
    assert "was removed when the run ended" in tpuctl("exec", *FACTS, exit_code=125).stderr


def test_a_host_that_reaches_only_google_gets_py_spy_through_the_bucket(tpuctl):
    offer_python(tpuctl, PIP_INDEX_URL=NOWHERE, UV_DEFAULT_INDEX=NOWHERE)
    tpuctl.simulator.setup.set_private_access("default", "us-central1")
    tpuctl.up("--internal-ips")
    start(tpuctl)

    assert "read_shard  train.py:5" in tpuctl("stacks").stdout


def test_a_job_on_the_host_and_an_agent_that_restarts(tpuctl):
    host, facts = tpuctl.up(), ("exec", *FACTS)
    start(tpuctl)

    uid, secret, _, python = tpuctl(*facts).stdout.split()
    assert (uid, secret) == (host.run("id -u tpuctl").strip(), SECRET)
    assert python.startswith("/home/tpuctl/.venv-")
    use_a_shell(tpuctl)
    sleeping = tpuctl.start("exec", *FACTS[:-1], "echo here; sleep 4321")
    sleeping.until_printed("here")
    sleeping.interrupt()
    sleeping.finish(130)
    assert not host.passes("pgrep -f 'sleep 432[1]'")
    tpuctl("cancel")
    host.run("systemctl restart tpuctl-agent")
    assert "no longer has the run's secrets: PASSWORD" in tpuctl(*facts).stderr


def use_a_shell(tpuctl):
    words, prompt = ["ssh", "--run", "1"], r"\(1-job-\w+\) code[$#] "
    shell = pexpect.spawn(str(EXECUTABLE), words, env=tpuctl.environment, timeout=60)
    shell.expect(prompt)
    # Short sleeps, since Python notices a signal that comes just before one only when it ends.
    sleep = "[time.sleep(0.1) for _ in range(6000)]"
    shell.sendline(f"python -c 'import time; print(6 * 7, flush=True); {sleep}'")
    shell.expect("42")
    shell.sendintr()
    shell.expect(prompt)
    shell.sendline("exit 3")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 3
