"""Runs the real gcloud against a simulator, away from the user's own configuration."""

import json
import os
import shutil
import subprocess

import pytest

from support import loopback

needs_gcloud = pytest.mark.skipif(shutil.which("gcloud") is None, reason="gcloud is not installed")


class Gcloud:
    """`environment` is what `sim env` exports; `home` is an empty folder."""

    def __init__(self, environment, home):
        self._environment = {
            **{
                name: os.environ[name] for name in ("PATH", "CLOUDSDK_PYTHON") if name in os.environ
            },
            **loopback.NO_PROBES,
            **loopback.DEAD_PROXY,
            **environment,
            "HOME": str(home),
            "CLOUDSDK_CONFIG": str(home / "gcloud"),
            "CLOUDSDK_CORE_DISABLE_PROMPTS": "true",
        }

    def run(self, *arguments):
        return subprocess.run(
            ["gcloud", *map(str, arguments)],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )

    def __call__(self, *arguments):
        """Return the output of a command that must succeed."""
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--format=json"))
