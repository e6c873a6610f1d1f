"""One change that `doctor --fix` makes, and the errors with which it refuses to make one."""

from collections.abc import Callable
from dataclasses import dataclass

from tpuctl import errors


@dataclass(frozen=True)
class Step:
    verb: str
    what: str
    do: Callable[[], object]
    permission: str
    on_account: bool = False
    """Google may refuse it for a while because the hosts' account is new."""


def not_ours_error(what: str) -> errors.SetupError:
    return errors.SetupError(
        f"{what} already exists, and tpuctl did not create it.",
        cause="Changing it could give permissions to whoever uses it.",
        remedy="Name your own service account with --service-account. `tpuctl doctor` then "
        "lists the roles that it needs.",
    )


def disabled_error(what: str, command: str) -> errors.SetupError:
    return errors.SetupError(
        f"{what} has been disabled.",
        cause="That may be intentional, so tpuctl did not enable it.",
        remedy=f"Run `gcloud iam {command}`, and then `tpuctl doctor --fix` again.",
    )
