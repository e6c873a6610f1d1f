"""The live check, in a real project. It spends money: see docs/reference/guarantees.md."""

import pytest

from live.main import main

# Each cluster has its own time limit, and one here could cut the clean-up short.
pytestmark = [pytest.mark.live, pytest.mark.timeout(0)]


def test_what_is_assumed_about_google_holds(request):
    # Any other -m replaces the default of "not live", and so could select this by accident.
    if request.config.option.markexpr != "live":
        pytest.skip("spends money, so it runs only with exactly -m live")

    assert main(["--yes"]) == 0
