import pytest

from support.stage import UP, UP_SMALL, short


def test_up_makes_a_bucket_a_vm_and_a_slice_in_one_region(tpuctl):
    result = tpuctl.ok("up -n bert --zone us-central1-f --size v2-32 --preemptible --json")

    (node,), (vm,), (bucket,) = tpuctl.nodes, tpuctl.instances, tpuctl.buckets
    assert "v2-32 is not offered in us-central1-f, so us-central1-a" in result.err
    assert "/us-central1-a/" in node["name"]
    assert (node["state"], node["schedulingConfig"]) == ("READY", {"preemptible": True})
    assert (short(vm["zone"]), short(vm["machineType"])) == ("us-central1-a", "e2-small")
    assert bucket["location"] == "US-CENTRAL1"
    assert bucket["iamConfiguration"]["publicAccessPrevention"] == "enforced"
    assert node["labels"] == vm["labels"]
    assert node["labels"]["tpuctl-cluster"] == bucket["labels"]["tpuctl-cluster"] == "bert"
    expected = {"name": "bert", "project": "sim-project", "state": "ready", "simulated": True}
    expected |= {"zone": "us-central1-a", "size": "v2-32", "bucket": bucket["name"]}
    assert result.json.items() >= expected.items()
    assert [(h["worker"], h["state"]) for h in result.json["hosts"]] == [
        (n, "ready") for n in range(4)
    ]


def test_the_tpu_and_the_vm_come_and_go_side_by_side(tpuctl):
    tpuctl.sim.latencies.update(
        {"nodes.create": 60, "instances.insert": 50, "nodes.delete": 60, "instances.delete": 50}
    )
    for line in (UP_SMALL, "down"):
        began = tpuctl.clock.time()
        tpuctl.ok(line)
        assert 60 <= tpuctl.clock.time() - began < 70


def test_a_second_up_changes_nothing(tpuctl):
    tpuctl.ok(UP)
    with tpuctl.unchanged():
        assert "was already ready" in tpuctl.ok(UP).out
        tpuctl.ok("up -n bert")
        tpuctl.ok("up -n bert --zone us-central1-f --size v2-32 --spot")


def test_a_dry_run_shows_the_price_and_writes_nothing(tpuctl):
    with tpuctl.unchanged():
        text, data = tpuctl.ok(f"{UP} --dry-run"), tpuctl.ok(f"{UP} --dry-run --json").json

    assert "$24.00/h" in text.out and "you@example.com" in text.out and "sim-project" in text.out
    assert [(step["kind"], step["action"]) for step in data["steps"]] == [
        ("tpu", "create"),
        ("vm", "create"),
        ("bucket", "create"),
    ]
    assert "upper bound" in data["steps"][0]["price_note"]
    assert not (tpuctl.root / "home").exists()


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ("--size v2-128 --spot", "v2-32, but you asked for v2-128"),
        ("--size v2-32", "spot, but you asked for on-demand"),
        ("--zone europe-west4-a", "us-central1, but you asked for europe-west4"),
    ],
)
def test_an_up_that_differs_replaces_nothing(tpuctl, other, difference):
    tpuctl.ok(UP)
    with tpuctl.unchanged():
        result = tpuctl(f"up -n bert {other}")

    assert result.code == 2 and difference in result.err


def test_the_hosts_get_access_even_when_their_account_has_no_role(tpuctl):
    tpuctl.sim.set_roles(tpuctl.sim.default_service_account, [])
    tpuctl.sim.latencies["iam.grant"] = 120

    result = tpuctl.ok(f"{UP_SMALL} --idle off --json")

    assert result.json["state"] == "ready"
    assert "waiting for worker 0 (cannot use gs://" in result.err


def test_up_names_the_agent_that_never_reports_and_leaves_nothing(tpuctl):
    tpuctl.hosts.broken.add(("tpu", 2))

    result = tpuctl(f"{UP} --boot-timeout 40s")

    assert result.code == 1
    assert "within 40s: worker 2 (no heartbeat" in result.err
    assert tpuctl.everything == []


def test_up_says_why_an_agent_cannot_use_the_bucket(tpuctl):
    tpuctl.fault("error", "objects.*", status=403, times=None, principal="*-tpu-*")

    result = tpuctl(f"{UP_SMALL} --boot-timeout 40s --json")

    assert "worker 0 (cannot use gs://" in result.json["error"]["cause"]
    assert "403" in result.json["error"]["cause"]
    assert tpuctl.everything == []


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"kind": "stockout", "call": "nodes.create"}, 3),
        ({"kind": "error", "call": "nodes.create", "status": 403}, 4),
        ({"kind": "error", "call": "instances.insert", "status": 403}, 4),
        ({"kind": "error", "call": "buckets.insert", "status": 403}, 4),
        ({"kind": "error", "call": "buckets.setIamPolicy", "status": 403}, 4),
        ({"kind": "error", "call": "nodes.create", "status": 400}, 1),
        ({"kind": "operation-error", "call": "nodes.create", "code": 13}, 3),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_a_failed_up_leaves_nothing(tpuctl, fault, code):
    injected = tpuctl.fault(**fault, times=None)

    result = tpuctl(UP_SMALL)

    assert injected.fired
    assert result.code == code, result.err
    assert tpuctl.everything == []


def test_a_quota_error_is_not_retried(tpuctl):
    tpuctl.sim.set_quota("v2-32", 0)

    result = tpuctl(UP)

    assert result.code == 3 and "Quota" in result.err
    assert tpuctl.sim.calls["nodes.create"] == 1
    assert tpuctl.sim.calls["instances.insert"] == 0
    assert tpuctl.everything == []


def test_a_stockout_moves_on_to_the_next_allowed_zone(tpuctl):
    tpuctl.fault("stockout", "nodes.create", zone="us-central1-b", times=None)

    result = tpuctl.ok("up --size v2-8 --zone us-central1-b --zone us-central1-c --json")

    assert result.json["zone"] == "us-central1-c"
    assert len(tpuctl.nodes) == 1


def test_a_failed_create_tpu_spares_the_vm_that_was_there(tpuctl):
    tpuctl.ok("create-vm --zone us-central1-b")
    tpuctl.fault("stockout", "nodes.create", times=None)

    assert tpuctl("create-tpu --size v2-8").code == 3

    assert (len(tpuctl.nodes), len(tpuctl.instances)) == (0, 1)
    assert tpuctl.ok("status --json").json["state"] == "ready"


def test_ctrl_c_removes_what_up_began(tpuctl):
    tpuctl.sim.latencies["nodes.create"] = 60

    def interrupt():
        raise KeyboardInterrupt

    tpuctl.after(10, interrupt)

    assert tpuctl(UP_SMALL).code == 130
    assert tpuctl.changes("nodes.create") and tpuctl.everything == []


def test_up_adopts_the_tpu_when_the_create_reply_is_lost(tpuctl):
    fault = tpuctl.fault("lost-reply", "nodes.create")

    tpuctl.ok(UP_SMALL)

    assert fault.fired
    assert tpuctl.sim.calls["nodes.create"] == 1
    assert [node["state"] for node in tpuctl.nodes] == ["READY"]


def test_a_tpu_that_works_is_ready_even_if_its_operation_never_ends(tpuctl):
    fault = tpuctl.fault("stuck-operation", "nodes.create")

    tpuctl.ok(UP_SMALL)
    tpuctl.ok("down")

    assert fault.fired and tpuctl.everything == []


@pytest.mark.slow
def test_a_deleted_tpu_is_given_up_even_if_its_create_operation_never_ends(tpuctl):
    tpuctl.fault("stuck-operation", "nodes.create")
    tpuctl.sim.latencies["nodes.create"] = 60
    sleep = tpuctl.clock.sleep
    tpuctl.clock.sleep = lambda seconds: sleep(max(seconds, 20))
    tpuctl.when(lambda: tpuctl.nodes, lambda: tpuctl.sim.vanish(tpuctl.node))
    tpuctl.after(3600, lambda: pytest.fail("`up` did not end"))

    assert "not ready after 45m" in tpuctl.ok(f"{UP_SMALL} --tpu-only").err
    assert tpuctl.node.endswith("-tpu-2")


def test_up_replaces_a_preempted_slice(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    first = tpuctl.node
    tpuctl.sim.preempt(first)
    tpuctl.wait(2)
    assert tpuctl.ok("status --json").json["state"] == "lost"

    assert "replace" in tpuctl.ok(f"{UP_SMALL} --tpu-only").err

    assert tpuctl.node != first and tpuctl.nodes[0]["state"] == "READY"


def test_a_bucket_name_that_another_project_holds_is_left_alone(tpuctl):
    tpuctl.sim.add_foreign_bucket(tpuctl.ok(f"{UP} --dry-run --json").json["bucket"])

    with tpuctl.unchanged():
        result = tpuctl(UP)

    assert result.code == 1 and "--bucket" in result.err


def test_every_page_of_every_list_is_read(tpuctl):
    tpuctl.sim.page_size = 1
    tpuctl.ok("up -n one --zone us-central1-f --size v2-32")
    tpuctl.ok("up -n two --zone us-central1-b --size v2-8")

    assert [cluster["name"] for cluster in tpuctl.ok("ls --json").json] == ["one", "two"]

    tpuctl.ok("down -n one")
    tpuctl.ok("down")
    assert tpuctl.everything == []


@pytest.mark.slow
def test_a_slice_of_64_hosts_comes_up_runs_and_goes(tpuctl):
    tpuctl.sim.set_quota("v2-512", 512)
    tpuctl.sim.set_quota("IN_USE_ADDRESSES", 100)

    assert len(tpuctl.ok("up --size v2-512 --zone us-central1-a --json").json["hosts"]) == 64
    assert tpuctl("run -- train steps=1 fail=63:9").code == 9
    assert "64 of 64 ready" in tpuctl.ok("status").out
    tpuctl.ok("down")

    assert tpuctl.everything == []


def test_up_gives_up_when_it_cannot_hear_the_agents(tpuctl):
    tpuctl.when(lambda: tpuctl.nodes, lambda: tpuctl.fault("error", "objects.list", times=None))

    assert tpuctl(f"{UP_SMALL} --tpu-only").code == 5
    assert tpuctl.hardware == []
