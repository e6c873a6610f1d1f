"""Every call to Google goes through here, to be retried and to have its errors translated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import requests
import tenacity
import urllib3
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import RefreshError, TransportError

from tpuctl import errors
from tpuctl.cloud.errors import LOG_IN, Failure, translate
from tpuctl.protocol.clock import Clock
from tpuctl.protocol.store import Stale

T = TypeVar("T")

TIMEOUT = 30.0
TRIES = 5
_RETRY_SECONDS = 45.0


class HttpFailure(Exception):
    """An error reply, for clients whose own exceptions `Caller` does not know."""

    def __init__(self, status: int, body: bytes) -> None:
        self.status, self.body = status, body


@dataclass(frozen=True)
class Caller:
    api: str
    project: str
    account: str
    clock: Clock

    def __call__(self, action: str, request: Callable[[], T], *, repeatable: bool = True) -> T:
        """A request that is not `repeatable` is retried only when it is known to have been shed."""
        transient = errors.Unavailable if repeatable else errors.RateLimited
        deadline = self.clock.time() + _RETRY_SECONDS
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(transient),
            wait=tenacity.wait_exponential(multiplier=0.25) + tenacity.wait_random(0, 0.25),
            stop=lambda state: state.attempt_number >= TRIES or self.clock.time() > deadline,
            sleep=self.clock.sleep,
            reraise=True,
        )
        answer: T = retrying(self._once, action, request)
        return answer

    def find(self, action: str, request: Callable[[], T]) -> T | None:
        """Return None only when Google says that there is no such thing."""
        try:
            return self(action, request)
        except errors.NotFound:
            return None

    def error(self, failure: Failure, action: str) -> errors.TpuctlError:
        return translate(failure, action, project=self.project, account=self.account)

    def _once(self, action: str, request: Callable[[], T]) -> T:
        try:
            return request()
        except HttpFailure as error:
            raise self._of_reply(action, error.status, error.body) from error
        except GoogleAPICallError as error:
            body = getattr(error.response, "content", None) or str(error.message).encode()
            raise self._of_reply(action, int(error.code or 500), body) from error
        except RefreshError as error:
            if error.retryable or isinstance(error.__cause__, TransportError):
                raise _no_answer(action, error) from error
            cause = f"The credentials no longer work: {error.args[0]}"
            raise errors.NoCredentials(
                f"Could not {action}.", cause=cause, remedy=LOG_IN
            ) from error
        except (requests.RequestException, urllib3.exceptions.HTTPError, TransportError) as error:
            raise _no_answer(action, error) from error

    def _of_reply(self, action: str, status: int, body: bytes) -> Exception:
        failure = Failure.of_reply(self.api, status, body)
        # An organisation policy also answers 412, and names its constraint.
        if self.api == "storage" and status == 412 and "constraint" not in failure.message:
            return Stale(action)
        return self.error(failure, action)


def _no_answer(action: str, error: Exception) -> errors.Unavailable:
    timed_out = isinstance(error, requests.Timeout)
    return errors.Unavailable(
        f"Could not {action}.",
        cause=f"No answer within {TIMEOUT:.0f} s." if timed_out else "The connection failed.",
        remedy="Check the network and any proxy settings, and try again.",
    )
