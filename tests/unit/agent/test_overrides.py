"""A host's overrides.json, and the one that the simulator writes."""

import json
from pathlib import Path

import pytest

from tpuctl.agent.gcp.metadata import Identity
from tpuctl.agent.host.overrides import FILE, Overrides
from tpuctl.agent.run import frameworks
from tpuctl.protocol.hosts import HostConfig
from tpuctl.sim.hosts import overrides as simulator


def read(root, text):
    (root / FILE).parent.mkdir(parents=True)
    (root / FILE).write_text(text)
    return Overrides.read(root)


def on_simulated_host(root, framework, hosts=2, coordinator="127.0.0.1:20123"):
    config = HostConfig("c", "id", "p", "z", "r", "tpu", "v5p-16", hosts, None)
    me = Identity(config, hosts - 1, ("127.0.0.1",) * hosts)
    computed = frameworks.variables(framework, me, coordinator, Path("/no-venv"))
    computed |= {"TPUCTL_WORKER_ID": str(me.worker), "TPUCTL_NUM_WORKERS": str(hosts)}
    computed["TPUCTL_COORDINATOR"] = coordinator
    simulator.write(root, tensorflow_version="2.21.0")
    return Overrides.read(root).apply(computed, framework, "run" if coordinator else "setup")


def test_rules_apply_in_order_to_their_framework_and_phase(tmp_path):
    rules = [
        {"unset": ["A"], "set": {"B": "was $A", "C": "first"}},
        {"framework": "jax", "phase": "run", "set": {"C": "second"}},
        {"framework": "torch", "set": {"D": "other framework"}},
        {"phase": "setup", "set": {"E": "other phase"}},
    ]
    overrides = read(tmp_path, json.dumps({"format": 1, "variables": rules}))

    assert overrides.apply({"A": "1"}, "jax", "run") == {"B": "was 1", "C": "second"}


@pytest.mark.parametrize("text", ["{", "[]", '{"format": 1, "variables": [{"set": {"A": 1}}]}'])
def test_a_bad_file_is_logged_and_does_not_stop_the_agent(tmp_path, text, caplog):
    assert read(tmp_path, text) == Overrides()
    assert FILE in caplog.text


@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize("framework", ["jax", "torch", "tensorflow"])
@pytest.mark.parametrize("coordinator", ["", "127.0.0.1:20123"])
def test_nothing_leads_a_simulated_job_to_a_tpu(tmp_path, framework, hosts, coordinator):
    variables = on_simulated_host(tmp_path, framework, hosts, coordinator)

    assert "TPUCTL_ON_TPU" not in variables
    assert not [name for name in variables if name.startswith("TPU_") or "PLUGGABLE" in name]
    assert not [value for value in variables.values() if "tpu" in value.lower()]


def test_simulated_torch_has_one_cpu_process_on_each_host(tmp_path):
    variables = on_simulated_host(tmp_path, "torch")

    names = ("PJRT_DEVICE", "MASTER_ADDR", "RANK", "WORLD_SIZE")
    assert [variables[name] for name in names] == ["CPU", "127.0.0.1", "1", "2"]
