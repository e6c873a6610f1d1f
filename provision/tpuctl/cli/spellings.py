"""The spellings that people know from gcloud and ctpu, turned into ours before the parser looks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tpuctl.errors import BadInput

_ALIASES = {
    "--accelerator-type": "--size",
    "--tpu-size": "--size",
    "--type": "--size",
    "--version": "--runtime-version",
    "--subnet": "--subnetwork",
    "--no-address": "--internal-ips",
    "--async": "--detach",
    "--valid-until-duration": "--wait",
}
_IMPERSONATE = "--impersonate-service-account"


def translate(words: Sequence[str], commands: Mapping[str, Any]) -> list[str]:
    """gcloud's --quiet, --format and impersonation are accepted anywhere, by every command."""
    front, rest = list[str](), list[str]()
    flags: dict[str, Any] = {}
    quiet, remaining = False, iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        if word in ("--quiet", "-q"):
            quiet = True
        elif flag == "--format":
            front.append(_format(value if equals else next(remaining, "")))
        elif flag == _IMPERSONATE:
            front += (word, *_value(equals, remaining))
        elif not flags and word in commands:
            flags = {name: option for option in commands[word].params for name in option.opts}
            flags.setdefault("--help", None)
            rest.append(word)
        else:
            if flag not in flags and _ALIASES.get(flag) in flags:
                flag = _ALIASES[flag]
            # A value that happens to look like one of these is left alone.
            takes_value = flag == "--project" or not getattr(flags.get(flag), "is_flag", True)
            takes_value &= flag.startswith("-")
            rest += (flag + equals + value, *(_value(equals, remaining) if takes_value else ()))
    return [*front, *rest, *["--yes"] * (quiet and "--yes" in flags)]


def _value(equals: str, remaining: Iterator[str]) -> list[str]:
    word = None if equals else next(remaining, None)
    return [] if word is None else [word]


def _format(name: str) -> str:
    if name.lower() != "json":
        raise BadInput(
            f"--format cannot be {name!r}.",
            cause="Of gcloud's formats, tpuctl has only json.",
            remedy="Use --format=json, and pick from it with jq.",
        )
    return "--json"
