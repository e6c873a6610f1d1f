"""One row of an option table."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from tpuctl.config.options.value_types import (
    DURATION,
    DURATION_OR_OFF,
    TEXT,
    InvalidValue,
    ValueType,
)
from tpuctl.errors import BadInput
from tpuctl.protocol.machine_spec import Role

COMMON = "Options"
CAPACITY = "Capacity (on-demand, unless you choose another type)"
LIMITS = "Cost limits"
PLACEMENT = "Finding an available TPU"
JOB = "Job options"
NETWORK = "Network and security"
ADVANCED = "Advanced options"
GROUPS = (COMMON, CAPACITY, LIMITS, PLACEMENT, JOB, NETWORK, ADVANCED)
"""The headings of --help, in order."""


@dataclass(frozen=True)
class Option:
    help: str
    _: KW_ONLY
    group: str = COMMON
    type: ValueType = TEXT
    metavar: str = ""
    example: str = ""
    """A valid value. Errors and the reference page show it, and a test tries it."""
    parse: Callable[[Any], Any] | None = None
    """Checks a value that has the right type, and returns it in the form that the code uses."""
    show: Callable[[Any], str] | None = None
    """Writes a stored value for the plan, if the type's own way will not do."""
    short: str = ""
    aliases: tuple[str, ...] = ()
    """Its names in gcloud and ctpu."""
    file_aliases: tuple[str, ...] = ()
    """Other keys that tpuctl.toml accepts for it."""
    overrides: str = ""
    """Options with the same word here override each other: --region overrides TPUCTL_ZONE."""
    role: Role | None = None
    """The one machine that it applies to, if not both."""
    stored_as: str = ""
    """Its field in the cluster record: cluster.FIELD, settings.FIELD or spec.FIELD (the TPU's).

    The plan shows such an option, and `up` refuses to change it on an existing cluster.
    """
    name: str = ""

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def variable(self) -> str:
        return f"TPUCTL_{self.name.upper()}"

    def value_of(self, given: object, source: str = "") -> Any:
        """Read and check a value. `source` names where it came from, if not from the flag."""
        try:
            value = self.type.read(given)
            return self.parse(value) if self.parse else value
        except InvalidValue as error:
            shown = ",".join(map(str, given)) if isinstance(given, list | tuple) else given
            raise BadInput(
                f"{source or self.flag} cannot be {shown!r}.",
                cause=self.explain(error),
                remedy=f"For example: {self.flag} {self.example}".rstrip(),
            ) from None

    def read_from_file(self, given: object) -> Any:
        """Check only the type, so that a mistyped size in a file cannot keep `down` from working.

        A bare number is seconds in Python, but in a file it might be meant as minutes.
        """
        needs_unit = self.type in (DURATION, DURATION_OR_OFF) and given is not False
        return self.type.read(str(given) if needs_unit else given)

    def explain(self, error: InvalidValue) -> str:
        return str(error) or f"It takes {self.type.takes}."

    def text_of(self, value: object) -> str:
        return (self.show or self.type.show)(value)


def table_of(arguments: type) -> Mapping[str, Option]:
    """The rows of a TypedDict whose keys are annotated with an `Option`, by name."""
    hints = arguments.__annotations__
    return {name: replace(hint.__metadata__[0], name=name) for name, hint in hints.items()}


def require_known(arguments: Mapping[str, object], table: Mapping[str, Option]) -> None:
    if unknown := arguments.keys() - table.keys():
        raise TypeError(f"unexpected option {min(unknown)!r}")
