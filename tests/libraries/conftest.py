from pathlib import Path

import pytest

from support.survivor import Survivor

LIBRARIES = Path(__file__).parents[2] / ".venv/libraries"


@pytest.fixture
def tpuctl(tmp_path):
    """A user whose simulated hosts have the libraries, as they have all of tpuctl's packages."""
    if not (LIBRARIES / "installed").exists():
        pytest.fail("The training libraries are not installed. Run `make libraries`.")
    (packages,) = LIBRARIES.glob("lib/python*/site-packages")
    with Survivor(tmp_path) as user:
        user.environment["PYTHONPATH"] = str(packages)
        yield user
