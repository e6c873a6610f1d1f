"""Tunnels through Identity-Aware Proxy (IAP), with gcloud: the protocol is not published."""

import re
import shlex
import shutil
from collections.abc import Mapping

from tpuctl.errors import SetupError
from tpuctl.ssh.target import SshCommand, Unreachable

COMMAND_VARIABLE = "TPUCTL_IAP_COMMAND"


def program(
    environment: Mapping[str, str],
    project: str,
    zone: str,
    vm: str,
    port: int,
    acting_as: str | None,
) -> SshCommand:
    # The name comes from the host, and must not be taken for an option.
    if not re.fullmatch(r"[a-z][-a-z0-9]*", instance := vm.partition(".")[0]):
        raise Unreachable(
            "Cannot open a tunnel through IAP.",
            cause="IAP requires the name of the host's VM, and the host has not reported it yet.",
            remedy="Wait for the host to boot, or use --internal-ip from inside its network.",
        )
    argv = (
        *_gcloud(environment),
        *("compute", "start-iap-tunnel", instance, str(port), "--listen-on-stdin"),
        *(f"--project={project}", f"--zone={zone}", "--verbosity=warning"),
    )
    # Its standard input is the connection, so it must never ask a question.
    more = {"CLOUDSDK_CORE_DISABLE_PROMPTS": "true"}
    if acting_as:
        more["CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT"] = acting_as
    return SshCommand(argv, {**environment, **more})


def _gcloud(environment: Mapping[str, str]) -> list[str]:
    given, path = environment.get(COMMAND_VARIABLE, "").strip(), environment.get("PATH")
    if found := shutil.which(given or "gcloud", path=path):
        return [found]
    try:
        name, *words = shlex.split(given)
    except ValueError:
        name, words = "", []
    if name and (found := shutil.which(name, path=path)):
        return [found, *words]
    raise SetupError(
        "Cannot open a tunnel through IAP.",
        cause=f"{COMMAND_VARIABLE} is {given!r}, which is not a program."
        if given
        else "A host with no external IP address is reached through IAP. That requires gcloud, "
        "which is not on PATH.",
        remedy="Install gcloud (https://cloud.google.com/sdk/docs/install) and run "
        "`gcloud auth login`. From inside the hosts' network, add --internal-ip instead.",
    )
