"""What holds for every row of the option table, so that a new row is tested with no more work."""

import dataclasses
import json

import pytest

from tpuctl.cli.flags import given
from tpuctl.cli.invocation import Invocation
from tpuctl.cli.main import root_command
from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.options.value_types import SWITCH
from tpuctl.config.precedence import option_values
from tpuctl.config.settings import Settings
from tpuctl.errors import BadInput
from tpuctl.jobspec.resolve import resolve
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.machine_spec import MachineSettings, MachineSpec

every_option = pytest.mark.parametrize("option", UP_OPTIONS.values(), ids=list(UP_OPTIONS))


def from_flags(folder, *words):
    context = root_command().commands["up"].make_context("up", list(words), obj=Invocation())
    flags = {name: value for name, value in context.params.items() if value != ()}
    return option_values(Settings({}, folder), given(flags))


@every_option
def test_an_option_means_the_same_from_every_source(option, tmp_path):
    example, value = (True, []) if option.type is SWITCH else (option.example, [option.example])
    expected = option_values(Settings({}, tmp_path), {option.name: example})
    assert list(expected) == [option.name]

    for flag in filter(None, (option.flag, option.short, *option.aliases)):
        assert from_flags(tmp_path, flag, *value) == expected
    assert option_values(Settings({option.variable: str(example)}, tmp_path), {}) == expected
    (tmp_path / "job.yaml").write_text(
        f"run: x\nresources:\n  {option.name}: {json.dumps(example)}"
    )
    job = resolve("job.yaml", [], tmp_path)
    assert option_values(Settings({}, tmp_path), {}, job.resources) == expected
    for key in (option.name, option.flag[2:], *option.file_aliases):
        (tmp_path / "tpuctl.toml").write_text(f"{key} = {json.dumps(example)}")
        assert option_values(Settings({}, tmp_path), {}) == expected


def test_each_stored_option_names_a_field_of_the_record():
    parts = {"cluster": ClusterRecord, "settings": MachineSettings, "spec": MachineSpec}
    fields = {f"{part}.{f.name}" for part, cls in parts.items() for f in dataclasses.fields(cls)}

    assert {option.stored_as for option in UP_OPTIONS.values()} - fields == {""}


def test_each_source_overrides_the_next_together_with_its_alternatives(tmp_path):
    (tmp_path / "tpuctl.toml").write_text(
        'spot = true\nzone = "us-east5-a"\nttl = "1h"\nidle = "9m"'
    )
    settings = Settings({"TPUCTL_REGION": "us-west4", "TPUCTL_RESERVED": "1"}, tmp_path)

    values = option_values(settings, {"flex_start": True}, {"ttl": "2h", "zone": "us-east1-d"})

    assert values == {"flex_start": True, "region": "us-west4", "ttl": 7200, "idle": 540}


def test_an_error_names_where_the_value_came_from(tmp_path):
    with pytest.raises(BadInput, match=r"TPUCTL_TTL cannot be '30'.*unit.*--ttl 8h"):
        option_values(Settings({"TPUCTL_TTL": "30"}, tmp_path), {})
    (tmp_path / "tpuctl.toml").write_text('tags = "Web"')
    with pytest.raises(BadInput, match=r"tags in tpuctl\.toml cannot be 'Web'"):
        option_values(Settings({}, tmp_path), {})
