"""Installs and calls Docker, logs it in to registries, and explains its failures."""

import base64
import contextlib
import json
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tpuctl.agent.host.apt import APT_INSTALL
from tpuctl.agent.host.disk import tpu_logs, write_atomically
from tpuctl.agent.host.machine import OWNER, Machine
from tpuctl.agent.run.context import AttemptContext, PreparationFailed
from tpuctl.protocol.runs.images import DOCKER_HUB, PULL_PERMISSION, is_google, registry_of

CONTAINER = "tpuctl-job"
_CONFIG = "run/tpuctl/docker"
_MARK = "container"
_SECONDS = 120.0
# One large layer prints nothing until it is done.
_QUIET_SECONDS = 3600.0
_RETRY_PAUSES = (2, 10, 30, 60)
# In a later attempt the name is known to be right, and a long run is at stake.
_MORE_PAUSES = (120,) * 10

_START = f"""{APT_INSTALL}
for pause in 0 10 30; do
    command -v docker >/dev/null && break
    sleep $pause; echo 'tpuctl: installing Docker'; apt_install docker.io
done
docker --version >/dev/null || exit
docker version &>/dev/null || {{ systemctl start docker && docker version >/dev/null; }}
"""
# From Docker 23, BuildKit is a package of its own. The old builder does for most Dockerfiles.
BUILD = f"""{APT_INSTALL}
ready() {{ docker --version | grep -q 'version 2[0-2][.]' || docker buildx version; }} &>/dev/null
if ready || {{ apt_install docker-buildx 2>/dev/null; ready; }}; then
    DOCKER_BUILDKIT=1 exec docker build --progress=plain "$@"
fi
DOCKER_BUILDKIT=0 exec docker build --force-rm "${{@:1:6}}" "${{@: -1}}"
"""

_FULL = "no space left on device"
_TRANSIENT = re.compile(
    r"(?i)timeout|timed out|connection re(set|fused)|\beof\b|toomanyrequests|\b(429|50[0234]) "
    r"|temporary failure|server misbehaving|network is unreachable|verification failed"
)
_DENIED = re.compile(r"(?i)denied|unauthorized|forbidden|no basic auth|authorization failed")
_REMEDIES = {
    _FULL: "The host's disk is too small for it. Use a smaller image",
    "no match(ing manifest| for platform)|exec format error": (
        "It is for another CPU. Build it with `--platform linux/amd64`"
    ),
    "manifest unknown|name unknown|not found": "Check its name and tag, and that it was pushed",
    "no such host": "Check the registry's name",
    "toomanyrequests": "The registry limits pulls. Copy the image to Artifact Registry",
    _TRANSIENT.pattern.removeprefix("(?i)"): "Check that the hosts can reach the registry",
}
# The engine's own errors, as opposed to what a step of a Dockerfile printed.
_STEP_FAILED = re.compile(r"executor failed running|did not complete successfully|non-zero code")


def call(machine: Machine, *words: str, check: bool = True) -> str:
    """Run a short command. Without `check`, one that fails gives ""."""
    done = subprocess.run(
        ["docker", *words],
        env=_environment(machine),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_SECONDS,
    )
    if done.returncode and check:
        raise PreparationFailed(1, f"`docker {words[0]}` failed: {done.stderr.strip()[-400:]}")
    return "" if done.returncode else done.stdout


def inspect(machine: Machine, kind: str, name: str) -> dict[str, Any]:
    """Empty if there is no such image or container."""
    return dict(json.loads(call(machine, kind, "inspect", name, check=False) or "[{}]")[0])


def start_engine(context: AttemptContext) -> None:
    try:
        context.run_step("Docker", ["bash", "-c", _START], _environment(context.space.machine))
    except PreparationFailed as failure:
        remedy = "Run the job without an image, or on hosts that have Docker or can install it"
        problem = f"this host cannot run containers: {_last_line(context)}. {remedy}"
        raise PreparationFailed(failure.code, problem) from None


def note_container(machine: Machine, uid: int) -> None:
    """On the disk, so that the next agent cleans up even after a reboot."""
    write_atomically(machine.state / _MARK, str(uid).encode())


def clean_up(machine: Machine) -> None:
    """Remove the job's container and logins, which an agent that was killed has left too."""
    shutil.rmtree(machine.root / _CONFIG, ignore_errors=True)
    with contextlib.suppress(OSError, subprocess.SubprocessError, PreparationFailed):
        uid = (mark := machine.state / _MARK).read_text()
        # So that logins and later jobs can change what the container's user wrote.
        folders = (machine.home / "run", machine.home / "work", tpu_logs(machine))
        chown = ("-exec", "chown", "-h", OWNER, "{}", "+")
        find = ["find", *map(str, folders), "-xdev", "-uid", uid, "-cnewer", str(mark), *chown]
        subprocess.run(find, env=machine.environment, capture_output=True, timeout=_SECONDS)
        if call(machine, "ps", "--all", "--quiet", f"--filter=name=^{CONTAINER}$"):
            call(machine, "rm", "--force", "--volumes", CONTAINER)
        mark.unlink()


def run(
    context: AttemptContext, what: str, words: Sequence[str], images: Sequence[str] = ()
) -> None:
    """Run a long command that may pull `images`. It is retried while the registry is failing."""
    machine, registries = context.space.machine, set(map(registry_of, images))
    pauses = _RETRY_PAUSES + (_MORE_PAUSES if context.space.attempt > 1 else ())
    for tried, pause in enumerate((*pauses, 0)):
        context.last_output = b""
        try:
            with _logged_in(context, registries):
                variables = _environment(machine, context.secrets)
                context.run_step(what, words, variables, _QUIET_SECONDS)
                return
        except PreparationFailed:
            context.raise_if_stopped()
        error, output = _last_line(context), context.last_output.decode(errors="replace")
        if _FULL in output.lower():
            raise DiskFull(1, f"{what} failed. {_REMEDIES[_FULL]} ({error})")
        # A token can expire during a pull, so Google's refusal is believed the second time.
        expired = not tried and _DENIED.search(error) and any(map(is_google, registries))
        if not (pause and images and (expired or _is_transient(error))):
            raise PreparationFailed(1, f"{what} failed. {_remedy(error, registries)} ({error})")
        context.say(f"{what} failed; trying again in {pause} seconds")
        for _ in range(pause * 4):
            context.raise_if_stopped()
            time.sleep(0.25)


class DiskFull(PreparationFailed):
    pass


def _is_transient(error: str) -> bool:
    return bool(_TRANSIENT.search(error)) and not _STEP_FAILED.search(error)


def _remedy(error: str, registries: set[str]) -> str:
    if _STEP_FAILED.search(error):
        return "A step of the Dockerfile failed, and the log has its output"
    if _DENIED.search(error):
        if any(map(is_google, registries)):
            return (
                f"Check its name. The hosts need {PULL_PERMISSION}: run `tpuctl doctor --fix`, or "
                "in another project give their account roles/artifactregistry.reader"
            )
        return "Check its name. If it is private, pass REGISTRY_USERNAME and REGISTRY_PASSWORD"
    found = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, error, re.I))
    return next(found, "The log has Docker's output")


def _last_line(context: AttemptContext) -> str:
    lines = context.last_output.decode(errors="replace").strip().splitlines() or ["no output"]
    # Newer versions follow the error with hints.
    line = next((each for each in lines[:-6:-1] if each.startswith("ERROR")), lines[-1])
    return line.removeprefix("Error response from daemon: ").rstrip(".")[-280:]


def _environment(machine: Machine, secrets: dict[str, str] | None = None) -> dict[str, str]:
    """A build reads each secret from SECRET_NAME, where it cannot change how Docker works."""
    return {
        **machine.environment,
        **{f"SECRET_{name}": value for name, value in (secrets or {}).items()},
        "DOCKER_HOST": f"unix://{machine.root / 'run/docker.sock'}",
        "DOCKER_CONFIG": str(machine.root / _CONFIG),
    }


@contextlib.contextmanager
def _logged_in(context: AttemptContext, registries: set[str]) -> Iterator[None]:
    """The logins are in memory, and only while the command runs."""
    given = context.space.request.envs | context.secrets
    user, password, server = (
        given.get(f"REGISTRY_{name}") or given.get(f"SKYPILOT_DOCKER_{name}", "")
        for name in ("USERNAME", "PASSWORD", "SERVER")
    )
    token = context.bucket.api.tokens.token
    logins = {
        name: f"oauth2accesstoken:{context.retry(lambda: token(fresh=True))}"
        for name in filter(is_google, registries)
    }
    if password:
        server = re.sub(r"^https?://(index\.)?|/.*", "", server)
        others = [server] if server else list(registries - logins.keys())
        if len(others) > 1:
            problem = "the Dockerfile uses several registries. Set REGISTRY_SERVER to the login's"
            raise OSError(problem)
        logins |= dict.fromkeys(others, f"{user}:{password}")
    auths = {
        "https://index.docker.io/v1/" if name == DOCKER_HUB else name: {
            "auth": base64.b64encode(login.encode(errors="surrogateescape")).decode()
        }
        for name, login in logins.items()
    }
    folder = context.space.machine.root / _CONFIG
    folder.mkdir(0o700, parents=True, exist_ok=True)
    try:
        (folder / "config.json").write_text(json.dumps({"auths": auths}))
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
