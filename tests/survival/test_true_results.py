"""A run's result is true, on two process hosts and with the real JAX."""

import pytest

from support.process_cluster import TWO_HOSTS, ClusterUser, until, up

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tpuctl(tmp_path_factory):
    with ClusterUser(tmp_path_factory.mktemp("results")) as user:
        user(*up(TWO_HOSTS))
        yield user


def test_a_crash_that_hangs_in_jaxs_shutdown_barrier_is_reported(tpuctl, job):
    (job.folder / "train.py").write_text(
        "import time, jax\n"
        "jax.distributed.initialize()\n"
        "if jax.process_index() == 1:\n"
        "    raise ValueError('a bad batch')\n"
        "time.sleep(3600)\n"
    )

    run = tpuctl("run", job.write("python train.py 2>&1 | tee log"), "--json", exit_code=1)

    assert run.json["reason"] == "the job exited with code 1: ValueError: a bad batch"
    assert run.json["worker"] == 1
    assert "but has not exited" in run.stderr


def test_a_setup_that_fails_in_a_pipeline_on_all_hosts_is_reported_as_that(tpuctl, job):
    setup = """
        touch "$NOTES/$me"; hold 0; hold 1
        yes | head -1; python -c 'import absent' | tee log
    """

    run = tpuctl("run", job.write("true", setup=setup), "--json", exit_code=1).json

    assert run["worker"] is None
    assert run["reason"] == (
        "on all 2 hosts, the job's setup failed with code 1: "
        "ModuleNotFoundError: No module named 'absent'"
    )


def test_a_job_that_leaves_with_0_on_a_notice_that_it_read_itself_is_resumed(tpuctl, job):
    (job.folder / "train.py").write_text(
        "import http.client, os\n"
        "while True:\n"
        "    server = http.client.HTTPConnection(os.environ['GCE_METADATA_HOST'])\n"
        "    path = '/computeMetadata/v1/instance/preempted'\n"
        "    server.request('GET', path, headers={'Metadata-Flavor': 'Google'})\n"
        "    if server.getresponse().read().strip() == b'TRUE':\n"
        "        os._exit(0)\n"
        "    open(os.environ['NOTES'] + '/polling-' + os.environ['TPUCTL_WORKER_ID'], 'w')\n"
    )
    folder = job.write('[ "$attempt" != 1 ] || python train.py')
    number = tpuctl("run", folder, "-d", "--json").json["number"]
    job.until_noted("polling-*")

    tpuctl.simulator.preempt(tpuctl.node, notice=5)

    until(lambda: tpuctl("logs", number, "--json").json["state"] == "succeeded")
    assert tpuctl("logs", number, "--json").json["attempts"] == 2
