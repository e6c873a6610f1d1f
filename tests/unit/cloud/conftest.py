"""Google's real clients, pointed at a scripted server or at the simulator, on a virtual clock."""

import json
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from tpuctl.cloud.auth.credentials import Login, Token
from tpuctl.cloud.client import Cloud
from tpuctl.cloud.models import CreateRequest
from tpuctl.protocol.endpoints import Endpoints
from tpuctl.protocol.machine_spec import MachineSpec
from tpuctl.sim.faults import NoReply
from tpuctl.sim.server import HttpServer, Server
from tpuctl.sim.simulator import Simulator
from tpuctl.sim.wire import Response


class Clock:
    def __init__(self):
        self.now, self.naps = 1_800_000_000.0, []

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.naps.append(seconds)
        self.now += seconds


class Script:
    """Gives its replies in order, and the last for ever.

    A reply is a JSON body, a (status, body) pair, a Response, or None to hang up.
    """

    def __init__(self):
        self.replies, self.seen, self.url = [{}], [], ""

    def answer(self, *replies):
        self.replies = list(replies)

    def __call__(self, request):
        url = urlsplit(request.target)
        query = dict(parse_qsl(url.query))
        self.seen.append(SimpleNamespace(**vars(request), path=url.path, query=query))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if reply is None:
            raise NoReply
        if isinstance(reply, Response):
            return reply
        status, body = reply if isinstance(reply, tuple) else (200, reply)
        if isinstance(body, str):
            return Response(status, {"Content-Type": "text/html"}, body.encode())
        return Response(status, {"Content-Type": "application/json"}, json.dumps(body).encode())


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def script():
    script = Script()
    with HttpServer(script) as server:
        script.url = server.url
        yield script


@pytest.fixture
def connect(clock):
    def connect(url, login=None, project="my-project"):
        login = login or Login(Token(lambda: "token"), "me@example.com")
        return Cloud(project, login, Endpoints(url, url, url), clock)

    return connect


@pytest.fixture
def cloud(connect, script):
    return connect(script.url)


@pytest.fixture
def sim(clock):
    simulator = Simulator(clock=clock.time, seed=1)
    with Server(simulator):
        yield simulator


@pytest.fixture
def simulated(connect, sim):
    return connect(sim.base_url, Login(Token(lambda: sim.token), sim.user), sim.project)


@pytest.fixture
def spec():
    def spec(api, name="bert", zone="us-central1-b", capacity="on-demand"):
        kind, image = {
            "tpu": ("v2-8", "tpu-ubuntu2204-base"),
            "compute": ("e2-small", "projects/debian-cloud/global/images/family/debian-13"),
        }[api]
        labels, metadata = {"tpuctl-cluster": "bert"}, {"startup-script": "echo é"}
        account = Simulator.default_service_account
        wanted = MachineSpec(
            "tpu" if api == "tpu" else "vm", kind, image, 1, (zone,), 0.0, capacity
        )
        return CreateRequest(name, zone, wanted, account, labels, metadata)

    return spec
