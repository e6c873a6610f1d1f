"""The spellings that people know from gcloud and ctpu, turned into ours before the parser looks."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tpuctl.cli.help_style import HELP_FLAGS
from tpuctl.errors import BadInput

_ALIASES = {
    "--accelerator-type": "--size",
    "--tpu-size": "--size",
    "--type": "--size",
    "--version": "--runtime-version",
    "--subnet": "--subnetwork",
    "--no-address": "--internal-ips",
    "--async": "--detach",
    "--no-spot": "--on-demand",
    "--valid-until-duration": "--wait",
}
_MODELS = {
    "standard": "--on-demand",
    "spot": "--spot",
    "flex-start": "--flex-start",
    "reservation-bound": "--reserved",
}
_ONCE = {
    "--region": "To try several regions, name their zones with --zone.",
    "--size": "--accelerator-type, --tpu-size and --type all mean --size. Keep one.",
}
_NEEDLESS = {
    "--zone": ("A cluster is found by its name, wherever it is.", "Leave it out."),
    "--scopes": (
        "The hosts always have the cloud-platform scope, so their account's roles decide.",
        "Leave it out, and choose the account with --service-account.",
    ),
}
_PASSING = {"run": "JOB --", "launch": "JOB --", "exec": "-- COMMAND"}
_IMPERSONATE = "--impersonate-service-account"


def translate(words: Sequence[str], commands: Mapping[str, Any]) -> list[str]:
    """gcloud's --quiet, --format and impersonation are accepted anywhere, by every command."""
    front, rest = list[str](), list[str]()
    flags: dict[str, Any] = {}
    command, quiet, remaining, takes_words = "", False, iter(words), True
    for word in remaining:
        flag, equals, value = word.partition("=")
        if word in ("--quiet", "-q"):
            quiet = True
        elif flag == "--format":
            front.append(_format(value if equals else next(remaining, "")))
        elif flag == _IMPERSONATE:
            front += (word, *_value(equals, remaining))
        elif flag == "--provisioning-model" and "--spot" in flags:
            rest.append(_model(value if equals else next(remaining, "")))
        elif not flags and word in commands:
            flags = {name: option for option in commands[word].params for name in option.opts}
            command = word
            flags |= dict.fromkeys(HELP_FLAGS)
            takes_words = "--name" not in flags or any(name[0] != "-" for name in flags)
            rest.append(word)
        else:
            if flag not in flags and _ALIASES.get(flag) in flags:
                flag = _ALIASES[flag]
            if flag not in flags and "--name" in flags and command not in _PASSING:
                _refuse_gclouds(flag, is_name=not takes_words)
                # What follows an option that is not known here may be its value.
                takes_words |= flag.startswith("-")
            if command in _PASSING:
                _require_ours(flag, flags, command)
            if flag in _ONCE and (flag == "--region" or word.partition("=")[0] != flag):
                _require_first(flag, rest)
            # A value that happens to look like one of these is left alone.
            takes_value = flag == "--project" or not getattr(flags.get(flag), "is_flag", True)
            takes_value &= flag.startswith("-")
            rest += (flag + equals + value, *(_value(equals, remaining) if takes_value else ()))
    return [*front, *rest, *["--yes"] * (quiet and "--yes" in flags)]


def _refuse_gclouds(word: str, *, is_name: bool) -> None:
    if word in _NEEDLESS:
        cause, remedy = _NEEDLESS[word]
        raise BadInput(f"This command has no option {word}.", cause=cause, remedy=remedy)
    if is_name and not word.startswith("-"):
        raise BadInput(
            f"Did not expect {word!r}.",
            cause="A cluster's name is an option, since most people have only one.",
            remedy=f"If it is the name, write -n {word}.",
        )


def _require_ours(flag: str, flags: Mapping[str, Any], command: str) -> None:
    """The parser would not say that a job's own flags have another place."""
    known = {*flags, "--sim", "--json", "--project"}
    if flag.startswith("--"):
        ours = flag in known or bool(difflib.get_close_matches(flag, known, 1, 0.8))
    else:
        ours = flag == "-" or not flag.startswith("-") or flag[:2] in known
    if ours:
        return
    raise BadInput(
        f"`tpuctl {command}` has no option {flag}.",
        cause="Everything before `--` is tpuctl's own.",
        remedy=f"Put the rest after it, as in `tpuctl {command} {_PASSING[command]} {flag}`.",
    )


def _require_first(flag: str, before: Sequence[str]) -> None:
    """The parser would keep the last, and say nothing."""
    if any(word.partition("=")[0] == flag for word in before):
        raise BadInput(f"{flag} is given twice.", cause="It takes one value.", remedy=_ONCE[flag])


def _model(name: str) -> str:
    if (flag := _MODELS.get(name.lower().replace("_", "-"))) is None:
        raise BadInput(
            f"--provisioning-model cannot be {name!r}.",
            cause=f"It is one of {', '.join(_MODELS)}.",
            remedy="Or use --spot, --flex-start or --reserved.",
        )
    return flag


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
