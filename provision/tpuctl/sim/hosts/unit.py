"""Reads the part of systemd's unit format that hosts support, and refuses the rest."""

import re
import resource
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

_SETTINGS = {
    "Unit": {"Description", "After", "Wants", "StartLimitIntervalSec", "StartLimitBurst"},
    "Service": {
        *("Type", "ExecStart", "Environment", "Restart", "RestartSec"),
        *("KillMode", "OOMPolicy", "LimitMEMLOCK", "LimitNOFILE"),
    },
    "Install": {"WantedBy"},
}
_CHOICES = {
    "Type": ("simple",),
    "Restart": ("no", "always", "on-failure"),
    "KillMode": ("control-group", "mixed"),
    "OOMPolicy": ("continue", "stop", "kill"),
}
_LIMITS = {"LimitMEMLOCK": resource.RLIMIT_MEMLOCK, "LimitNOFILE": resource.RLIMIT_NOFILE}
_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "min": 60.0}

Settings = Mapping[str, list[str]]


class BadUnit(ValueError):
    pass


@dataclass(frozen=True)
class Unit:
    command: tuple[str, ...]
    environment: Mapping[str, str]
    restart: str
    kill_mode: str
    restart_seconds: float
    start_interval: float
    start_burst: int
    limits: Mapping[int, int]
    wanted_by: tuple[str, ...]


def parse(text: str) -> Unit:
    settings = _settings(text)

    def last(key: str, default: str) -> str:
        return settings.get(key, [default])[-1]

    command = _words(settings, "ExecStart")
    if len(settings.get("ExecStart", ())) != 1 or not command or not command[0].startswith("/"):
        raise BadUnit("it needs exactly one ExecStart, beginning with an absolute path")
    if any("$" in word for word in command):
        raise BadUnit("variables in ExecStart are not simulated")
    assignments = [word.partition("=") for word in _words(settings, "Environment")]
    if not all(name and equals for name, equals, _ in assignments):
        raise BadUnit("Environment takes NAME=VALUE words")
    return Unit(
        command=command,
        environment={name: value for name, _, value in assignments},
        kill_mode=last("KillMode", "control-group"),
        restart=last("Restart", "no"),
        restart_seconds=_seconds(last("RestartSec", "100ms")),
        start_interval=_seconds(last("StartLimitIntervalSec", "10")),
        start_burst=_count(last("StartLimitBurst", "5")),
        limits={kind: _limit(last(key, "")) for key, kind in _LIMITS.items() if key in settings},
        wanted_by=_words(settings, "WantedBy"),
    )


def _settings(text: str) -> Settings:
    settings: dict[str, list[str]] = {}
    section = ""
    for line in map(str.strip, text.replace("\\\n", " ").splitlines()):
        if line.startswith("[") and line.endswith("]"):
            section = line[1:-1]
        elif line and not line.startswith(("#", ";")):
            key, equals, value = map(str.strip, line.partition("="))
            if not equals or key not in _SETTINGS.get(section, ()):
                raise BadUnit(f"{key} is not a known setting of [{section}]")
            if key in _CHOICES and value not in _CHOICES[key]:
                raise BadUnit(f"{key} must be {' or '.join(_CHOICES[key])}")
            settings.setdefault(key, []).append(value)
    return settings


def _words(settings: Settings, key: str) -> tuple[str, ...]:
    text = " ".join(settings.get(key, ()))
    if "%" in text.replace("%%", ""):
        raise BadUnit(f"specifiers in {key} are not simulated; write %% for a percent sign")
    try:
        return tuple(shlex.split(text.replace("%%", "%")))
    except ValueError as error:
        raise BadUnit(f"{key} has unbalanced quotes") from error


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|min|)", text)):
        raise BadUnit(f"{text!r} is not a time span")
    return float(match[1]) * _SECONDS[match[2]]


def _count(text: str) -> int:
    if not text.isdecimal():
        raise BadUnit(f"{text!r} is not a number")
    return int(text)


def _limit(text: str) -> int:
    return resource.RLIM_INFINITY if text == "infinity" else _count(text)
