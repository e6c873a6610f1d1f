"""The product may choose the simulator and label its output, but never behaves differently on it.

What a simulation needs comes from overrides: simulation/select.py and sim/hosts/overrides.py.
"""

import ast
import re

import pytest

from support.stage import Stage
from tpuctl.api.client import Client
from tpuctl.assets import PACKAGE, TEMPLATES
from tpuctl.config.settings import Settings
from tpuctl.errors import PermissionDenied
from tpuctl.protocol.endpoints import override_variable
from tpuctl.session import Session
from tpuctl.simulation import select

QUESTION = re.compile(r"(?i)simulated\b|rehearsal|on_loopback")
MAY_ASK = ("sim", "simulation", "cli")
LOOPBACK = {override_variable("storage"): "http://127.0.0.1:9/storage/v1/"}


def questions(source):
    """Its lines that read the label, other than to return it or to hand it to a result class."""
    tree = ast.parse(source)
    labels = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return)]
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if re.fullmatch(r"cls|\w*(Plan|Status)", ast.unparse(call.func)):
            labels += [*call.args, *(keyword.value for keyword in call.keywords)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            asks = "REHEARSAL" in str(node.value)
        else:
            read = isinstance(getattr(node, "ctx", None), ast.Load) and node not in labels
            asks = read and QUESTION.search(getattr(node, "attr", None) or getattr(node, "id", ""))
        if asks:
            yield node.lineno


def test_no_product_code_asks_whether_it_is_simulated():
    files = [f for f in PACKAGE.rglob("*.py") if f.relative_to(PACKAGE).parts[0] not in MAY_ASK]
    scripts = [TEMPLATES / "startup.sh", *TEMPLATES.with_name("jobs").rglob("*.sh")]

    assert len(files) > 100 and len(scripts) > 1
    suspects = [file for file in files if QUESTION.search(file.read_text())]
    assert [f"{f}:{line}" for f in suspects for line in questions(f.read_text())] == []
    assert [script for script in scripts if "REHEARSAL" in script.read_text()] == []


@pytest.mark.parametrize(
    "source",
    ["if settings.simulated: pass", "stage(sample=s.simulated)", "environ['TPUCTL_REHEARSAL']"],
)
def test_that_check_can_fail(source):
    assert list(questions(source)) == [1]


@pytest.mark.parametrize(
    ("environment", "simulated"),
    [
        pytest.param({"TPUCTL_SIM": "1"}, True, id="asked for"),
        pytest.param({**LOOPBACK, "TPUCTL_REHEARSAL": "1"}, True, id="sim env"),
        pytest.param({**LOOPBACK, "TPUCTL_PROJECT": "sim-project"}, True, id="only its endpoints"),
        pytest.param({**LOOPBACK, "TPUCTL_PROJECT": "mine"}, False, id="a tunnel to Google"),
        pytest.param({"TPUCTL_REHEARSAL": "1"}, False, id="left over from sim env"),
    ],
)
def test_only_a_simulation_gets_the_samples_and_the_label(tmp_path, environment, simulated):
    given = Settings(environment, tmp_path)
    settings = select.resolve(given, sim=given.wants_simulator)

    assert Client(settings=given).simulated == simulated
    assert bool(settings.data_mirror and (settings.data_mirror / "mnist").is_dir()) == simulated
    assert ("TPUCTL_NO_PYPI" in settings.environment) == simulated


def test_a_simulation_ignores_the_service_account_in_gclouds_configuration(tmp_path):
    (tmp_path / "gcloud/configurations").mkdir(parents=True)
    config = "[auth]\nimpersonate_service_account = robot@real.iam.gserviceaccount.com\n"
    (tmp_path / "gcloud/configurations/config_default").write_text(config)

    with Stage(tmp_path) as stage:
        with pytest.raises(PermissionDenied, match="robot@real"):
            Session.open(stage.settings(), stage.clock)
        assert not stage.session().cloud.acting_as
