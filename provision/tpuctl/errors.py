"""Every error that tpuctl raises on purpose. Each says what failed, why, and what to do."""

from collections.abc import Sequence


class TpuctlError(Exception):
    exit_code = 1

    def __init__(self, problem: str, *, cause: str, remedy: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem} {self.cause} {self.remedy}"


class BadInput(TpuctlError):
    """An argument, setting or file is wrong."""

    exit_code = 2
