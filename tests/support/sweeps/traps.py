"""Kills or pauses whoever is making a request, at a chosen request."""

import re
from dataclasses import dataclass, field

_CALLS = {
    "buckets.insert": r"POST /storage/v1/b\?",
    "nodes.create": r"POST /v2/.*/nodes\?",
    "queuedResources.create": r"POST /v2.*/queuedResources\?",
    "instanceGroupManagers.insert": r"POST /compute/.*/instanceGroupManagers\?",
    "instances.insert": r"POST /compute/.*/instances\b",
}
_READS = re.compile(
    "getGuestAttributes|listManagedInstances|testIamPermissions|getIamPolicy|getEffectiveOrgPolicy"
)


class Killed(BaseException):
    """Stands for SIGKILL: nothing catches it, and no request gets out after it."""


def mutates(request):
    return request.method != "GET" and not _READS.search(request.target)


def is_a(moment):
    """Matches a call by its name, or the write of an object by the object's."""
    if moment in _CALLS:
        return lambda request: re.match(_CALLS[moment], f"{request.method} {request.target}")
    return lambda request: "/upload/" in request.target and moment.encode() in request.body[:400]


@dataclass
class Trap:
    """Springs on the `nth` request, counted from 0, that `matches`."""

    matches: object
    nth: int = 0
    seen: int = field(default=0, init=False)

    @property
    def sprung(self):
        return self.seen > self.nth

    def springs(self, request):
        if self.sprung or not self.matches(request):
            return False
        self.seen += 1
        return self.sprung


@dataclass
class Kill(Trap):
    after: bool = False

    def __call__(self, request, serve):
        if not self.sprung and not self.springs(request):
            return serve(request)
        if self.after:
            self.after = False
            try:
                serve(request)
            finally:
                raise Killed
        raise Killed


@dataclass
class Pause(Trap):
    """Holds the request back, on its way, while `meanwhile` runs."""

    meanwhile: object = None

    def __call__(self, request, serve):
        if self.springs(request):
            self.meanwhile()
        return serve(request)
