import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tpuctl.sim.server import HttpServer, Server
from tpuctl.sim.wire import Response


def echo(request):
    return Response(200, {}, request.body)


def exchange(connection, method, target, body=None, **headers):
    connection.request(method, target, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def connect(server):
    return closing(HTTPConnection("127.0.0.1", server.port, timeout=30))


def test_one_connection_carries_plain_and_chunked_requests():
    with HttpServer(echo) as server, connect(server) as connection:
        assert exchange(connection, "PUT", "/", b"plain") == (200, b"plain")
        first = connection.sock
        assert exchange(connection, "PUT", "/", iter([b"chun", b"ked"])) == (200, b"chunked")
        assert connection.sock is first


def test_half_a_request_is_never_handled():
    handled = []
    with (
        HttpServer(handled.append) as server,
        socket.create_connection(("127.0.0.1", server.port), timeout=30) as client,
    ):
        client.sendall(b"PUT / HTTP/1.1\r\nContent-Length: 10\r\n\r\nhalf")
        client.shutdown(socket.SHUT_WR)

        assert (client.recv(1), handled) == (b"", [])


def test_closing_hangs_up_on_idle_clients():
    with HttpServer(echo) as server, connect(server) as connection:
        exchange(connection, "GET", "/")

        server.close()

        assert connection.sock.recv(1) == b""


def test_a_handler_that_crashes_says_so(caplog):
    with HttpServer(lambda _: 1 / 0) as server, connect(server) as connection:
        status, body = exchange(connection, "GET", "/")

    assert (status, b"ZeroDivisionError" in body) == (500, True)
    assert "GET / failed" in caplog.text


@pytest.mark.parametrize(("host", "status"), [("localhost:1", 200), ("example.com", 403)])
def test_only_a_loopback_host_is_served(cloud, host, status):
    headers = {"Host": host, "Authorization": f"Bearer {cloud.sim.token}"}

    with Server(cloud.sim) as server, connect(server) as connection:
        assert exchange(connection, "GET", cloud.nodes, **headers)[0] == status


def test_the_controls_want_the_owners_token(cloud):
    other = cloud.sim.add_user("bob@example.com", ["roles/owner"])

    with Server(cloud.sim, admin=echo) as server, connect(server) as connection:
        statuses = [
            exchange(connection, "GET", "/_sim/state", Authorization=f"Bearer {token}")[0]
            for token in (cloud.sim.token, other, "")
        ]

    assert statuses == [200, 401, 401]
    assert cloud.sim.environment()["CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"] == f"{server.url}/"
