from pathlib import Path

import pytest

from tpuctl.config.settings import Settings
from tpuctl.config.text import decode_text
from tpuctl.errors import BadInput

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.fixture
def settings(tmp_path):
    def settings(folder=tmp_path, **variables):
        return Settings({"CLOUDSDK_CONFIG": str(tmp_path / "gcloud"), **variables}, folder)

    return settings


@pytest.fixture
def configure_gcloud(tmp_path):
    def configure(name, text, encoding="utf-8"):
        file = tmp_path / "gcloud" / "configurations" / f"config_{name}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding)

    return configure


def test_each_source_of_the_project_overrides_the_one_before(settings, configure_gcloud, tmp_path):
    assert settings().project is None
    configure_gcloud("default", "[core]\nproject = gcloud-file")
    assert settings().project == "gcloud-file"
    variables = {"GOOGLE_CLOUD_PROJECT": "google"}
    assert settings(**variables).project == "google"
    variables["CLOUDSDK_CORE_PROJECT"] = "cloudsdk"
    assert settings(**variables).project == "cloudsdk"
    (tmp_path / "tpuctl.toml").write_text('project = "toml"')
    assert settings(**variables).project == "toml"
    assert settings(**variables, TPUCTL_PROJECT="").project == "toml"
    assert settings(**variables, TPUCTL_PROJECT="ours\r").project == "ours"


def test_gclouds_active_configuration_is_the_one_read(settings, configure_gcloud, tmp_path):
    for name in ("default", "work", "home"):
        configure_gcloud(name, f"[compute]\r\nzone = {name}\r\n", "utf-8-sig")
    (tmp_path / "gcloud" / "active_config").write_text("work\n")

    assert settings().gcloud("compute", "zone") == "work"
    assert settings(CLOUDSDK_ACTIVE_CONFIG_NAME="home").gcloud("compute", "zone") == "home"
    assert settings(CLOUDSDK_COMPUTE_ZONE="given").gcloud("compute", "zone") == "given"
    assert settings().gcloud("core", "account") is None


def test_a_gcloud_configuration_may_have_been_edited_by_hand(settings, configure_gcloud):
    configure_gcloud("default", '[core]\nproject = "mine"  # for now')

    assert settings().project == "mine"


def test_a_broken_gcloud_configuration_is_named(settings, configure_gcloud):
    configure_gcloud("default", "project = no-section")

    with pytest.raises(BadInput, match="config_default"):
        settings().gcloud("core", "project")


def test_the_nearest_project_file_is_the_only_one_read(settings, tmp_path, monkeypatch):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "tpuctl.toml").write_text('size = "v2-8"\nspot = true')
    (tmp_path / "a" / "tpuctl.toml").write_text('Size = " v3-8 "\nexact-zone = false')
    monkeypatch.chdir(tmp_path / "a" / "b")

    assert settings(Path()).project_file == {"size": "v3-8", "exact_zone": False}
    assert settings(Path()).option("exact_zone") is False


def test_the_project_file_takes_skypilots_spellings_and_an_empty_section(settings, tmp_path):
    (tmp_path / "tpuctl.toml").write_text('accelerators = "tpu-v2-32"\nuse_spot = true\n[up]\n')

    assert settings().project_file == {"size": "tpu-v2-32", "spot": True}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_text_is_read_however_it_was_saved(encoding, end):
    assert decode_text(f"# café{end}size{end}".encode(encoding)) == "# café\nsize\n"


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"size = v2-8", "line 1"),
        (b"```toml\nspot = true\n```", "Remove the ```"),
        (b"# caf\xe9", "UTF-8"),
        (b'size =\xc2\xa0"v2-8"', "no-break"),
        (b'[up]\nproject = "mine"', r"\[up\]"),
        (b"tpu-only = true\ntpu_only = false", "twice"),
        (b'# mine\n\nprojet = "a"', "line 3.*'projet'.*Did you mean 'project'"),
        (b'size = "v2-8"\n[lables]\na = "b"', "line 2.*Did you mean 'labels'"),
        (b'size = "v2-8"\nSpot = "maybe"', "line 2.*Spot.*true or false"),
        (b"idle = 30", "line 1.*idle.*unit"),
        (b'budget = "lots"', "line 1.*dollars"),
        (b'size = ["v2-8", "v3-8"]', "line 1.*a single text"),
        (b"spot = true\nuse_spot = false", "line 2.*twice"),
    ],
)
def test_a_project_file_that_could_be_misread_is_refused(settings, tmp_path, content, says):
    (tmp_path / "tpuctl.toml").write_bytes(content)

    with pytest.raises(BadInput, match=says):
        settings().option("project")


@pytest.mark.parametrize(
    ("value", "wanted"),
    [("1", True), ("yes", True), ("ture", True), ("", False), ("0\r", False), ("False", False)],
)
def test_only_a_clear_no_leaves_the_simulator(settings, value, wanted):
    assert settings(TPUCTL_SIM=value).wants_simulator is wanted


def test_the_home_can_start_with_a_tilde(settings):
    assert settings(TPUCTL_HOME="~/state").home == Path.home() / "state"


def test_an_endpoint_override_moves_one_api(settings):
    moved = settings(CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE="http://127.0.0.1:1/compute/v1/")

    assert moved.endpoints.compute == "http://127.0.0.1:1"
    assert moved.endpoints.tpu == "https://tpu.googleapis.com"
    with pytest.raises(BadInput, match="not a URL"):
        _ = settings(CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU="127.0.0.1:1").endpoints


def test_printing_the_settings_shows_no_token(settings):
    assert "ya29" not in repr(settings(CLOUDSDK_AUTH_ACCESS_TOKEN="ya29"))
