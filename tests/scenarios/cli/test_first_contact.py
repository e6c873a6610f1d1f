"""What a new user meets before any cluster exists."""

import subprocess
import sys

import pytest

from support.stage import UP

COMMANDS = [UP, "status", "ls", "down", "run mnist"]


@pytest.mark.parametrize("line", COMMANDS)
def test_no_credentials_points_to_the_demo(tpuctl, line):
    result = tpuctl(line, CLOUDSDK_AUTH_ACCESS_TOKEN=None, CLOUDSDK_CORE_ACCOUNT=None)

    assert result.code == 4 and "tpuctl demo" in result.err


def no_project(tpuctl):
    return {"CLOUDSDK_CORE_PROJECT": None}, "No Google Cloud project"


def expired_token(tpuctl):
    return {"CLOUDSDK_AUTH_ACCESS_TOKEN": "stale"}, "gcloud auth"


def api_disabled(tpuctl):
    tpuctl.sim.disable_service("tpu.googleapis.com")
    return {}, "gcloud services enable tpu.googleapis.com"


def no_permission(tpuctl):
    return tpuctl.colleague(roles=[]), "ann@example.com"


@pytest.mark.parametrize("line", [UP, "ls"])
@pytest.mark.parametrize("arrange", [no_project, expired_token, api_disabled, no_permission])
def test_a_set_up_problem_is_short_prompt_and_has_a_remedy(tpuctl, arrange, line):
    environment, remedy = arrange(tpuctl)
    began = tpuctl.clock.time()

    result = tpuctl(f"{line} --json", **environment)

    assert result.code == result.json["error"]["exit_code"] == 4
    assert remedy in result.err and len(result.err.splitlines()) <= 4
    assert tpuctl.clock.time() == began
    assert tpuctl.everything == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("up --zone us-central1-a", "No TPU size"),
        ("up --size v2-31", "v2-32"),
        ("up --size tpu7x-8 --api tpu", "Compute Engine"),
        ("up --size v2-8 --zone us-central1", "--region us-central1"),
        ("up --size v2-8 --zone us-central1-z", "us-central1-z"),
        ("up --size v2-32 --zone us-central1-f --exact-zone", "us-central1-a"),
        ("up --size v2-8 --region us-central1 --zone europe-west4-a", "one region"),
        ("up --size v2-8 -n My_Cluster", "--name my-cluster"),
        ("up --size v2-8 -n ''", "cannot be a cluster's name"),
        ("up --size v2-8 --tpu-only --vm-only", "cannot be used together"),
        ("up --size v2-8 --bucket no-such-bucket", "no bucket no-such-bucket"),
        ("up --size v2-8 --boot-timeout 5", "with a unit"),
        ("create-vm", "--zone"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(tpuctl, line, words):
    with tpuctl.unchanged():
        result = tpuctl(line)

    assert result.code == 2 and words in result.err


def test_flags_beat_variables_which_beat_the_project_file_and_gcloud(tpuctl):
    (tpuctl.folder / "tpuctl.toml").write_text('size = "v2-8"\nname = "file"\nspot = true\n')
    gcloud = {"CLOUDSDK_COMPUTE_ZONE": "europe-west4-a"}

    def plan(flags="", **more):
        found = tpuctl.ok(f"up --dry-run --json {flags}", **gcloud, **more).json
        return found["name"], found["size"], found["zone"]

    assert plan() == ("file", "v2-8", "europe-west4-a")
    assert plan(TPUCTL_NAME="variable")[0] == "variable"
    assert plan("-n flag --zone us-central1-c", TPUCTL_NAME="variable")[::2] == (
        "flag",
        "us-central1-c",
    )

    (tpuctl.folder / "tpuctl.toml").write_text('siez = "v2-8"\n')
    assert "Did you mean 'size'?" in tpuctl("up").err


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("delete", "`tpuctl down`"),
        ("create --size v2-8", "`tpuctl up`"),
        ("help", "`tpuctl --help`"),
        ("--size v2-8 up", "`tpuctl COMMAND --size`"),
        ("--jsno ls", "Did you mean --json?"),
    ],
)
def test_a_wrong_command_or_a_misplaced_option_gets_the_right_one(tpuctl, typed, hint):
    result = tpuctl(typed)

    assert (result.code, hint in result.err) == (2, True), result.err


def test_status_and_ls_with_no_cluster(tpuctl):
    assert tpuctl.ok("ls --json").json == []
    result = tpuctl("status")
    assert result.code == 1 and "tpuctl up" in result.err


def test_sizes_needs_no_account(tpuctl):
    anonymous = {"CLOUDSDK_AUTH_ACCESS_TOKEN": None}
    sizes = {size["name"]: size for size in tpuctl.ok("sizes --json", **anonymous).json}

    assert (sizes["v2-32"]["hosts"], sizes["v2-32"]["hourly_price"]) == (4, 24.0)
    assert "tpu7x-8" in sizes
    assert "v5litepod-16" in tpuctl.ok("sizes v5e", **anonymous).out


def test_help_loads_none_of_googles_clients():
    program = (
        "import sys; from tpuctl.cli.main import execute; execute(['--help']);"
        "heavy = ('google.auth', 'google.cloud', 'pydantic');"
        "sys.exit(any(name.startswith(heavy) for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
