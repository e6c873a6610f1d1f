"""Writes each generated page. A test fails if one is out of date."""

from collections.abc import Callable
from pathlib import Path

from scripts.generate_docs import assumptions, commands, options, python_api, roles
from tpuctl.jobspec.jobfile.keys import schema

DOCS = Path(__file__).parents[2] / "docs"
PAGES: dict[str, Callable[[], str]] = {
    "reference/cli.md": commands.cli,
    "reference/options.md": options.options,
    "reference/job-keys.md": options.job_keys,
    "reference/python-api.md": python_api.python_api,
    "reference/roles.md": roles.roles,
    "reference/assumptions.md": assumptions.assumptions,
    "job.schema.json": schema,
}

if __name__ == "__main__":
    for name, generate in PAGES.items():
        (DOCS / name).write_text(generate())
