"""One option at a time: from the arguments, else from the settings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tpuctl.config.settings import SWITCH_WORDS, Settings
from tpuctl.errors import BadInput
from tpuctl.units import parse_duration

# A flag for one of these overrides the settings for all of them.
_RIVALS = (
    ("zone", "region"),
    ("spot", "preemptible", "reserved", "reservation", "flex_start", "on_demand"),
    ("tpu_only", "vm_only"),
    ("network", "subnetwork"),
)


@dataclass(frozen=True)
class Given:
    settings: Settings
    arguments: dict[str, Any]

    def require_known(self, options: Collection[str]) -> None:
        """Only the arguments: the settings check their own file."""
        if unknown := self.arguments.keys() - options:
            raise TypeError(f"unexpected option {unknown.pop()!r}")

    def get(self, name: str) -> Any:
        rivals = next((group for group in _RIVALS if name in group), (name,))
        if any(rival in self.arguments for rival in rivals):
            return self.arguments.get(name)
        if any(_in_variable(self.settings, rival) for rival in rivals):
            return self.settings.option(name) if _in_variable(self.settings, name) else None
        return self.settings.option(name)

    def text(self, name: str) -> str | None:
        value = self.get(name)
        return None if value is None else str(value).strip()

    def length(self, name: str) -> Any:
        """A bare number is seconds in Python, but in a file it might be meant as minutes."""
        value = self.get(name)
        return value if name in self.arguments or value is None or value is False else str(value)

    def seconds(self, name: str) -> float | None:
        value = self.length(name)
        return None if value is None else parse_duration(value, flag_of(name))

    def flag(self, name: str) -> bool:
        value = self.get(name)
        if value is not None and str(value).lower() not in SWITCH_WORDS:
            raise BadInput(
                f"The option {name} cannot be {value!r}.",
                cause="It is a switch.",
                remedy=f"Set TPUCTL_{name.upper()} to true or false.",
            )
        return SWITCH_WORDS.get(str(value).lower(), False)

    def each(self, name: str) -> list[str]:
        """The values of an option that may be repeated."""
        value = self.get(name)
        items = value if isinstance(value, list | tuple) else [] if value is None else [value]
        return [str(item).strip() for item in items]

    def words(self, name: str) -> tuple[str, ...]:
        """The same, where commas also part the values."""
        words = (word for item in self.each(name) for word in item.replace(",", " ").split())
        return tuple(dict.fromkeys(words))

    def pairs(self, name: str) -> dict[str, str]:
        """A table, or KEY=VALUE,KEY=VALUE as gcloud takes it, with its ^;^ for another comma."""
        if isinstance(value := self.get(name), Mapping):
            return {str(key): _as_text(item) for key, item in value.items()}
        found: dict[str, str] = {}
        for item in self.each(name):
            parts = item.split("^", 2)
            mark, item = parts[1:] if len(parts) == 3 and parts[1] and not parts[0] else (",", item)
            for pair in filter(None, item.split(mark)):
                key, equals, text = pair.partition("=")
                if not equals or found.setdefault(key.strip(), text) != text:
                    raise BadInput(
                        f"{flag_of(name)} cannot be {item!r}.",
                        cause=f"It sets {key} twice." if equals else f"{pair!r} has no = sign.",
                        remedy="Write KEY=VALUE,KEY=VALUE. If a value has commas, start with "
                        "^;^ and part the pairs with semicolons.",
                    )
        return found


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _in_variable(settings: Settings, name: str) -> bool:
    return bool(settings.environment.get(f"TPUCTL_{name.upper()}", "").strip())


def under_flags(
    flags: Mapping[str, Any], of_job: Mapping[str, Any], settings: Settings
) -> dict[str, Any]:
    """A job file's options come after flags and TPUCTL_* variables, and before tpuctl.toml."""

    def overruled(name: str) -> bool:
        rivals = next((group for group in _RIVALS if name in group), (name,))
        return any(r in flags or _in_variable(settings, r) for r in rivals)

    return {**{name: value for name, value in of_job.items() if not overruled(name)}, **flags}
