import json

import pytest

from tpuctl.sim.faults import NoReply
from tpuctl.sim.hosts.storage_proxy import StorageProxy
from tpuctl.sim.server import HttpServer
from tpuctl.sim.wire import Request, Response

HERE = {"host": "127.0.0.1:1234"}


def metadata(request):
    return Response(200, body=json.dumps({"access_token": "machine"}).encode())


def ask(handler, headers):
    with HttpServer(handler) as api:
        return StorageProxy(api.url, metadata).handle(Request("GET", "/storage/v1/b", headers))


@pytest.mark.parametrize(
    ("given", "sent"), [({}, b"Bearer machine"), ({"authorization": "Bearer mine"}, b"Bearer mine")]
)
def test_only_an_anonymous_request_gets_the_machines_token(given, sent):
    def echo(request):
        return Response(200, body=request.headers["authorization"].encode())

    assert ask(echo, HERE | given).body == sent


@pytest.mark.parametrize("headers", [HERE | {"origin": "null"}, {"host": "example.com"}])
def test_a_web_page_is_refused(headers):
    assert ask(lambda _: Response(200), headers).status == 403


@pytest.mark.parametrize(("headers", "changed"), [({}, True), ({"X-Goog-Generation": "1"}, False)])
def test_a_media_link_leads_back_to_the_host_unless_it_is_an_objects_content(headers, changed):
    def link(request):
        return Response(200, headers, f"http://{request.headers['host']}/download/a".encode())

    assert (ask(link, HERE).body == b"http://127.0.0.1:1234/download/a") == changed


def test_a_lost_reply_stays_lost():
    def silent(_):
        raise NoReply

    with pytest.raises(NoReply):
        ask(silent, HERE)
