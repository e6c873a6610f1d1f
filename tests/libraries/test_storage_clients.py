"""On a simulated host, a job's storage clients reach the simulator or nothing."""

import json
import select
import shutil
import socket
from pathlib import Path

import pytest

from support.process_cluster import ONE_HOST, up

pytestmark = [pytest.mark.slow, pytest.mark.libraries]

WORKING = ["epath", "gcsfs", "storage", "tensorstore"]


def test_every_client_reaches_the_simulator_or_fails_on_loopback(tpuctl):
    shutil.copy(Path(__file__).with_name("scripts") / "storage_clients.py", tpuctl.cwd)
    (tpuctl.cwd / "job.yaml").write_text("run: python storage_clients.py")
    # Hosts inherit the user's proxy, so a request for anywhere but loopback would arrive here.
    with socket.create_server(("127.0.0.1", 0)) as way_out:
        proxy = f"http://127.0.0.1:{way_out.getsockname()[1]}"
        tpuctl.environment |= {"http_proxy": proxy, "https_proxy": proxy}
        tpuctl(*up(ONE_HOST, "--tpu-only"))

        run = tpuctl.start("run", ".")
        run.until(lambda: not run.running or select.select([way_out], [], [], 0)[0])

        assert select.select([way_out], [], [], 0)[0] == []
    run.finish()
    (read,) = (json.loads(path.read_text()) for path in tpuctl.cwd.rglob("read.json"))
    assert [read[client] for client in WORKING] == WORKING
    assert {name.rpartition("/")[2] for name in tpuctl.objects("runs/")} >= set(WORKING)
    assert "Request throttled" in read["gfile"]
    assert "HTTP proxy returned response code 501" in read["grpc"]
