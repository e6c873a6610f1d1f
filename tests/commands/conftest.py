import json
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen

import pytest

from support import loopback
from support.waiting import eventually
from tpuctl.agent.run.process.command import Ending


@dataclass
class Host:
    """Runs bash source as the agent does, in a process of its own that adopts the orphans."""

    folder: Path
    environment: dict = field(default_factory=dict)
    agent: Popen | None = None

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def start(self, source, **options):
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        self.agent = Popen(
            [sys.executable, Path(__file__).with_name("agent.py"), source, json.dumps(options)],
            cwd=self.folder,
            env={"PATH": path, "PYTHONUNBUFFERED": "1", **loopback.NO_PROBES, **self.environment},
        )

    def until_printed(self, text, times=1):
        eventually(lambda: self.log.count(text) >= times or self.agent.poll() is not None)
        assert self.log.count(text) >= times, self.log

    def stop(self):
        (self.folder / ".stop").touch()
        return self.finish()

    def finish(self):
        assert self.agent.wait(120) == 0, self.log
        return Ending(**json.loads((self.folder / ".ending").read_text()))

    def run(self, source, **options):
        self.start(source, **options)
        return self.finish()

    @property
    def log(self):
        file = self.folder / ".log"
        return file.read_text(errors="replace") if file.exists() else ""

    def has(self, name):
        return (self.folder / name).exists()


@pytest.fixture
def host(tmp_path):
    made = Host(tmp_path)
    yield made
    if made.agent and made.agent.poll() is None:
        made.stop()
