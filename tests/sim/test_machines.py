"""When machines boot and halt, and what their metadata server tells them."""

import json

import pytest
import requests
from google.auth.compute_engine import _metadata
from google.auth.transport.requests import Request as Transport

from tpuctl.sim.faults import NoReply
from tpuctl.sim.server import HttpServer
from tpuctl.sim.wire import Request

TROUBLE = "instance/guest-attributes/agent/trouble"


@pytest.fixture
def guests(cloud):
    cloud.create_node(metadata={"startup-script": "echo hello"})
    cloud.advance(1)
    cloud.hosts.events.clear()
    return list(cloud.hosts.guests)


def test_hosts_boot_some_time_after_the_node_is_ready(cloud):
    cloud.sim.latencies["boot"] = 30
    cloud.create_node()
    cloud.advance(30)
    assert (cloud.states(), cloud.hosts.guests) == (["READY"], [])

    cloud.advance(1)

    described = [(guest.resource, guest.worker, guest.chips) for guest in cloud.hosts.guests]
    assert described == [("pod", worker, 4) for worker in range(4)]
    assert len({guest.name for guest in cloud.hosts.guests}) == 4


def test_hosts_may_call_the_simulator_while_it_calls_them(cloud):
    seen = []
    cloud.hosts.memory_problem = lambda _: seen.append(cloud.states())
    cloud.hosts.boot = lambda _: seen.append(cloud.states())

    cloud.create_node(acceleratorType="v3-8")
    cloud.advance(1)

    assert seen == [[], ["READY"]]


def test_a_slice_that_the_hosts_cannot_run_is_refused(cloud):
    cloud.hosts.reason = "Four hosts need more memory."

    error = cloud.create_node().json["error"]

    assert (error["status"], error["message"]) == ("FAILED_PRECONDITION", cloud.hosts.reason)
    assert cloud.states() == []


def test_a_preemption_takes_hosts_one_by_one_before_the_api_shows_it(cloud, guests):
    cloud.sim.preempt("pod", stagger=1)
    cloud.advance(1)
    assert (cloud.hosts.events, cloud.states()) == ([("wipe", 0), ("wipe", 1)], ["READY"])
    assert cloud.ask(guests[3], "instance/preempted").body == b"FALSE"

    cloud.advance(3)

    assert (len(cloud.hosts.events), cloud.states()) == (4, ["PREEMPTED"])
    assert cloud.effects()[-1] == "preempted"


def test_a_notice_reaches_the_hosts_first(cloud, guests):
    cloud.sim.preempt("pod", notice=30, stagger=0, state="TERMINATED")
    cloud.advance(29)
    assert (cloud.ask(guests[0], "instance/preempted").body, cloud.hosts.events) == (b"TRUE", [])

    cloud.advance(1)

    assert cloud.states() == ["TERMINATED"]


def test_a_preemption_during_creation_fails_the_operation(cloud):
    started = cloud.create_node()

    cloud.sim.preempt("pod")
    cloud.advance(5)

    assert "while in state PREEMPTED" in cloud.operation(started)["error"]["message"]
    assert (cloud.states(), cloud.hosts.events) == (["PREEMPTED"], [])


def test_a_reboot_keeps_the_disk_and_the_guest(cloud, guests):
    cloud.sim.reboot("pod", 2)

    assert cloud.hosts.events == [("halt", 2), ("boot", 2)]
    assert cloud.hosts.guests[-1] is guests[2]


def test_a_host_without_power_looks_healthy_and_sends_nothing(cloud, guests):
    token = cloud.token_of(guests[1])

    cloud.sim.power_off("pod", 1)

    assert cloud.hosts.events == [("halt", 1)]
    assert cloud.sim.state()["nodes"][0]["health"] == "HEALTHY"
    with pytest.raises(NoReply):
        cloud.send("GET", cloud.nodes, token=token)


def test_a_vanished_node_is_gone_at_once(cloud, guests):
    cloud.sim.vanish("pod")

    assert cloud.hosts.events == [("wipe", worker) for worker in range(4)]
    with pytest.raises(LookupError, match="no node, instance or group named pod"):
        cloud.sim.preempt("pod")


def test_a_tpu_host_learns_its_place_but_not_the_users_project(cloud, guests):
    attributes = json.loads(cloud.ask(guests[3], "instance/attributes/?recursive=true").body)

    endpoints = [entry.split(":") for entry in attributes["worker-network-endpoints"].split(",")]
    assert attributes == guests[3].attributes
    assert (attributes["agent-worker-number"], attributes["instance-id"]) == ("3", "pod")
    assert "CONSUMER_PROJECT_ID: 'sim-project'\n" in attributes["tpu-env"]
    assert endpoints[3][0] == cloud.ask(guests[3], "instance/name").body.decode()
    assert cloud.ask(guests[3], "instance/attributes/startup-script").body == b"echo hello"
    assert cloud.ask(guests[3], "instance/attributes/absent").status == 404
    assert cloud.ask(guests[3], "project/project-id").body != b"sim-project"


def test_the_metadata_server_wants_its_header(guests):
    assert guests[0].metadata(Request("GET", "/computeMetadata/v1/instance/name")).status == 403


def test_google_auth_gets_a_working_token(cloud, guests):
    with HttpServer(guests[0].metadata) as server, requests.Session() as session:

        def redirected(url, **options):
            return Transport(session)(f"{server.url}/{url.split('/', 3)[-1]}", **options)

        def pinged(url, **options):
            return Transport(session)(server.url, **options)

        assert _metadata.ping(pinged)
        email = _metadata.get_service_account_info(redirected)["email"]
        token, _ = _metadata.get_service_account_token(redirected, email)

    cloud.send("DELETE", f"{cloud.nodes}/pod", token=token)
    assert cloud.sim.history[-1].principal == cloud.sim.default_service_account


def test_an_instance_has_no_token_and_no_guest_attributes_unless_asked(cloud):
    cloud.create_instance(serviceAccounts=[])
    cloud.advance(1)
    (guest,) = cloud.hosts.guests

    assert cloud.ask(guest, "instance/service-accounts/default/token").status == 404
    assert cloud.ask(guest, TROUBLE, "PUT", b"403").status == 403


def test_guest_attributes_take_ten_queries_a_minute(cloud):
    cloud.create_instance(metadata={"items": [{"key": "enable-guest-attributes", "value": "TRUE"}]})
    cloud.advance(1)
    (guest,) = cloud.hosts.guests

    statuses = [cloud.ask(guest, TROUBLE, "PUT", b"%d" % n).status for n in range(11)]
    cloud.advance(60)

    read = cloud.send("GET", f"{cloud.instances}/vm/getGuestAttributes?queryPath=agent/").json
    assert statuses == [200] * 10 + [429]
    assert read["queryValue"]["items"] == [{"namespace": "agent", "key": "trouble", "value": "9"}]
    assert cloud.ask(guest, TROUBLE).body == b"9"
