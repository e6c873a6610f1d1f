"""Validates the names of a run's secrets, with no API call and without ever quoting a value.

People put a value where its name belongs, as in `--secret $HF_TOKEN`. So a variable is quoted only
if it looks like one, and a secret's name only once Google has confirmed it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tpuctl.cloud.secrets import MAX_BYTES
from tpuctl.config.settings import Settings
from tpuctl.errors import BadInput

_VARIABLE = r"[A-Za-z_][A-Za-z0-9_]{0,127}"
_UPPERCASE_WORDS = r"(?:[A-Z]{0,14}+\d{0,3}+[A-Z]?+(?:_|\Z))++"
_REFERENCE = re.compile(
    r"(?:(?://secretmanager\.googleapis\.com/)?projects/(?P<project>[a-z0-9][-a-z0-9.:]*)/secrets/)?"
    r"(?P<name>[-\w]{1,255})(?:(?::|/versions/)(?P<version>[-\w]{1,63}))?",
    re.ASCII,
)
# Tokens that would pass for names, and so would reach Google's logs in a URL.
_TOKEN = r"(hf|gh[pousr]|github_pat|wandb_v1)_\w*[A-Za-z0-9]{30}\w*|sk-[-\w]{40,}|[0-9a-f]{40}"
_FORMS = "NAME, NAME:VERSION or projects/PROJECT/secrets/NAME"


@dataclass(frozen=True)
class Reference:
    """A secret that the user already has in Secret Manager."""

    project: str | None
    name: str
    version: str


def local_values(settings: Settings, wanted: Mapping[str, str]) -> dict[str, bytes]:
    values = {}
    for variable in (variable for variable, given in wanted.items() if not given):
        _check_variable(settings, variable)
        value = settings.environment.get(variable, "").encode(errors="surrogateescape")
        if not value:
            state = "empty" if variable in settings.environment else "not set"
            raise BadInput(
                f"There is no value for {describe(settings, variable)}.",
                cause=_value_given_as_name(settings, variable)
                or f"That variable is {state} in this shell.",
                remedy="Export the variable, and give its name alone: --secret HF_TOKEN.",
            )
        if len(value) > MAX_BYTES:
            raise BadInput(
                f"The value of {variable} is too large for a secret.",
                cause=f"Secret Manager's limit is {MAX_BYTES // 1024} KiB.",
                remedy="Keep it encrypted in a file, and make the key the secret.",
            )
        values[variable] = value
    return values


def references(settings: Settings, wanted: Mapping[str, str]) -> dict[str, Reference]:
    found = {}
    for variable, given in wanted.items():
        if not given:
            continue
        _check_variable(settings, variable)
        match = _REFERENCE.fullmatch(given.strip())
        if re.match(r"projects/[^/]+/locations/", given):
            cause = "It is a regional secret, and tpuctl reads only global ones."
        elif given == settings.environment.get(variable) or re.fullmatch(_TOKEN, given.strip()):
            cause = "It looks like the value itself."
        elif match is None:
            cause = f"It is not of the form {_FORMS}."
        else:
            version = match["version"] or "latest"
            found[variable] = Reference(match["project"], match["name"], version)
            continue
        raise BadInput(
            f"Invalid Secret Manager name for {describe(settings, variable)}.",
            cause=cause,
            remedy=f"Name a secret in Secret Manager. {value_hint(settings, variable)}",
        )
    return found


def describe(settings: Settings, variable: str) -> str:
    return f"the secret {variable}" if _safe_to_show(settings, variable) else "one of the secrets"


def value_hint(settings: Settings, variable: str) -> str:
    name = variable if _safe_to_show(settings, variable) else "NAME"
    return f"To pass a value, export it as {name} and use --secret {name}."


def _safe_to_show(settings: Settings, variable: str) -> bool:
    looks_like_name = re.fullmatch(_UPPERCASE_WORDS, variable)
    return variable in settings.environment or bool(
        looks_like_name and not _value_given_as_name(settings, variable)
    )


def _check_variable(settings: Settings, variable: str) -> None:
    if not re.fullmatch(_VARIABLE, variable) or re.fullmatch(_TOKEN, variable):
        raise BadInput(
            "One of the secrets is not named like an environment variable.",
            cause=_value_given_as_name(settings, variable)
            or "The name is not shown, in case it is a secret value.",
            remedy="Export the variable, and give its name alone: --secret HF_TOKEN.",
        )


def _value_given_as_name(settings: Settings, text: str) -> str:
    holders = (name for name, value in settings.environment.items() if text and value == text)
    return next((f"You gave the value of {name}, not a name." for name in holders), "")
