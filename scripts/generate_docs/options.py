"""docs/reference/options.md and job-keys.md, from the option table and the job file's model."""

from scripts.generate_docs.markdown import code, page, table
from tpuctl.config.options.option import GROUPS, Option
from tpuctl.config.options.up import UP_OPTIONS
from tpuctl.config.options.value_types import SWITCH
from tpuctl.jobspec.jobfile.keys import JobFile, SkyResources


def options() -> str:
    blocks: list[str] = []
    for group in GROUPS:
        if rows := [_row(option) for option in UP_OPTIONS.values() if option.group == group]:
            head = ("Flag", "Variable", "Key, with an example", "Meaning")
            blocks += (f"## {group}", table(head, rows))
    return page(
        "Options of `up`",
        "You can set each option with a flag, with an environment variable, or with a key. The key "
        "works in `tpuctl.toml`, under `resources` in a job file, and as a keyword in Python. "
        "[Configuration](configuration.md) says which one wins. In a file, a repeatable option "
        "can be a list, and `labels` and `metadata` can be tables.",
        *blocks,
    )


def _row(option: Option) -> tuple[str, ...]:
    example = "true" if option.type is SWITCH else f'"{option.example}"'
    others = code(*option.aliases, *option.file_aliases)
    meaning = f"{option.help} Also spelled {others}." if others else option.help
    return code(option.flag), code(option.variable), code(f"{option.name} = {example}"), meaning


def job_keys() -> str:
    rows = [(code(key), field.description or "") for key, field in JobFile.model_fields.items()]
    return page(
        "Keys of a job file",
        "Only `run` is required. [Job files](job-files.md) has examples, and "
        "[job.schema.json](../job.schema.json) lets your editor check a file.",
        table(("Key", "Meaning"), rows),
        "`resources` takes the [options of `up`](options.md), and these keys of SkyPilot's: "
        f"{code(*SkyResources.model_fields)}.",
    )
