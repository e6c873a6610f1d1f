"""The bucket's copy of a job's packages, with real installers and real virtual environments."""

import contextlib
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from support.process_cluster import ONE_HOST, ClusterUser, until, up
from support.wheels import UV, wheel
from tpuctl.agent.run.packages import install, stored
from tpuctl.protocol.bucket import paths

pytestmark = pytest.mark.slow

RESTORED = "restored the installed packages from the bucket"


def call(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True, env={}).stdout


class Host:
    """The steps of `HostRuntime`, with the setup left to the test."""

    def __init__(self, context, wheels):
        self.context, self.venv, self.wheels = context, context.space.venv, wheels
        self.stored = stored.StoredEnvironment(context)
        call(*UV, "venv", "--python", sys.executable, self.venv)
        (self.site,) = self.venv.glob("lib/*/site-packages")

    def install(self, *names):
        call(*UV, "pip", "install", "-p", self.venv, "--no-index", "-f", self.wheels, *names)
        return self

    def restore(self):
        self.stored.download()
        assert self.stored.unpack()
        return RESTORED in self.context.said

    def store(self, job=lambda: None):
        install.keep_versions(self.context, self.stored)
        job()
        before = set(threading.enumerate())
        with self.stored.storing():
            for thread in set(threading.enumerate()) - before:
                thread.join(60)
        return self.context.bucket.entries(paths.ENVIRONMENTS)


@pytest.fixture
def host(gang, new_host, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "STORE_AFTER_SECONDS", 0)
    wheel(tmp_path, "alpha", requires=["beta"], code="def main(): print('ran')", script="main")
    wheel(tmp_path, "beta", code="TOKEN = 'built-with-hunter-two'")

    def make(attempt=1, size="v2-8", **fields):
        plain = {"setup": "pip install alpha", "setup_key": "key", "plain_setup": True}
        return Host(new_host(replace(gang.request, **plain | fields), attempt, size), tmp_path)

    return make


def test_a_later_attempt_gets_the_packages_with_their_scripts_and_bytecode(host, tmp_path):
    first = host().install("alpha")
    first.store(lambda: call(first.venv / "bin/alpha"))
    first.venv.rename(tmp_path / "lost")
    second = host(attempt=2)

    assert second.restore()

    (bytecode,) = second.site.glob("alpha/__pycache__/*")
    before = bytecode.stat().st_mtime_ns
    assert call(second.venv / "bin/alpha") == "ran\n"
    assert bytecode.stat().st_mtime_ns == before


def test_what_a_new_environment_starts_with_gives_way_to_the_copy(host, tmp_path):
    host().install("alpha").store()
    wheel(tmp_path, "beta", "2.0")
    second = host(attempt=2).install("beta")

    assert second.restore()
    assert [info.name for info in second.site.glob("beta-*")] == ["beta-1.0.dist-info"]


@pytest.mark.parametrize("pins", [("alpha==1.0", "beta==1.0"), ("alpha==1.0",), ()])
def test_another_run_gets_them_only_if_it_pins_them_all(host, pins):
    assert host(pins=pins).install("alpha").store()

    assert host(number=2, pins=pins).restore() == (len(pins) == 2)


def test_the_copy_is_not_used_for_other_inputs(host):
    host().install("alpha").store()
    changes = {"setup_key": "other", "python": "3.13", "runtime": "other", "size": "v6e-8"}

    assert not any(host(attempt=2, **{name: value}).restore() for name, value in changes.items())


def test_nothing_is_stored_for_a_setup_that_may_do_anything(host):
    assert host(plain_setup=False).install("alpha").store() == []


def test_only_the_files_of_packages_from_an_index_are_stored(gang, host, tmp_path):
    first = host().install("alpha", wheel(tmp_path, "private"))
    (first.venv / "pip.conf").write_text("index-url = https://me:password@localhost")
    (first.site / "alpha/login.py").write_text("password")

    (entry,) = first.store()

    content = gang.cloud.bucket().read(entry.path).data
    assert (b"alpha" in content, b"password" in content, b"private" in content) == (1, 0, 0)


def test_packages_that_were_changed_or_hold_a_secret_are_not_stored(host, tmp_path):
    patched, added, secret = (host(number=n).install("alpha") for n in (1, 2, 3))
    secret.context.secrets = {"TOKEN": "hunter-two"}

    assert patched.store(lambda: (patched.site / "beta/__init__.py").write_text("patch")) == []
    assert added.store(lambda: added.install(wheel(tmp_path, "gamma").name[:5])) == []
    assert secret.store() == []


def test_a_damaged_copy_is_not_used_and_is_replaced(gang, host):
    (entry,) = host().install("alpha").store()
    data = gang.cloud.bucket().read(entry.path).data
    gang.cloud.bucket().write(entry.path, data.replace(b"'ran'", b"'bad'"), note=entry.note)
    gang.cloud.sleep(2)
    second = host(attempt=2)

    assert not second.restore()
    assert not list(second.site.glob("alpha*"))
    assert "does not match its checksum" in second.context.said[0]

    second.install("alpha").store()
    assert host(attempt=3).restore()


def test_a_copy_is_stored_once_and_only_the_newest_are_kept(gang, host):
    (oldest,) = host().install("alpha").store()
    assert host(number=2).install("alpha").store() == [oldest]
    for number in range(3, 3 + stored.KEPT):
        gang.cloud.sleep(1)
        kept = host(number=number, setup_key=str(number)).install("alpha").store()

    assert len(kept) == stored.KEPT and oldest not in kept
    assert all(paths.INTERNAL_OBJECTS.fullmatch(entry.path) for entry in kept)


def test_storing_waits_for_the_jobs_own_uploads_and_ends_with_the_job(gang, host, monkeypatch):
    first, waits = host().install("alpha"), threading.Event()
    install.keep_versions(first.context, first.stored)
    first.context.bucket.meter.set_pending("a checkpoint", 10)
    monkeypatch.setattr(stored.time, "sleep", lambda _: waits.set())
    before = set(threading.enumerate())

    with first.stored.storing():
        assert waits.wait(60)

    for thread in set(threading.enumerate()) - before:
        thread.join(60)
    assert gang.cloud.names(paths.ENVIRONMENTS) == []


@pytest.mark.long
def test_after_a_preemption_the_setup_runs_again_but_needs_no_index(tmp_path):
    (index := tmp_path / "index").mkdir()
    (job := tmp_path / "job").mkdir()
    only = wheel(index, "alpha", code="def main(): print('ran')", script="main")
    (job / "job.yaml").write_text(
        f"setup: pip install --no-index -f {index} alpha && mkdir ~/made\n"
        "run: alpha && ls -d ~/made && { [ $TPUCTL_ATTEMPT = 2 ] || sleep 600; }\n"
    )
    with contextlib.ExitStack() as stack:
        tpuctl = stack.enter_context(ClusterUser(tmp_path / "user"))
        tpuctl(*up(ONE_HOST))
        tpuctl("run", "-d", job)
        until(lambda: paths.ENVIRONMENTS in str(tpuctl.simulator.state()["objects"]))
        only.unlink()

        tpuctl("sim", "preempt")

        log = tpuctl("logs", "-f")
        assert RESTORED in log.stdout + log.stderr
        assert log.stdout.count("ran\n") == 2
