import tpuctl as api
from support.stage import UP_SMALL


def test_create_vm_and_create_tpu_together_equal_up(tpuctl):
    tpuctl.ok("create-vm -n bert --zone us-central1-b")
    assert (len(tpuctl.nodes), len(tpuctl.instances)) == (0, 1)
    assert "only a controller VM" in tpuctl("run -- train").err

    tpuctl.ok("create-tpu -n bert --zone us-central1-b --size v2-8 --spot")

    with tpuctl.unchanged():
        tpuctl.ok(UP_SMALL)


def test_each_delete_takes_one_piece_and_the_last_takes_the_bucket(tpuctl):
    tpuctl.ok(UP_SMALL)

    assert "is still billing" in tpuctl.ok("delete-tpu").out
    assert (len(tpuctl.nodes), len(tpuctl.instances)) == (0, 1)
    with tpuctl.unchanged():
        tpuctl.ok("delete-tpu")
    tpuctl.ok("delete-vm")

    assert tpuctl.everything == []


def test_a_slice_works_without_a_controller(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("delete-vm")

    assert tpuctl.instances == []
    assert tpuctl.ok("run -- train").out == "step 1\nstep 2\nstep 3\n"


def test_delete_tpu_cancels_the_run_so_that_the_next_slice_starts_clean(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=1000")
    tpuctl.wait(5)

    assert tpuctl("delete-tpu").code == 2
    tpuctl.ok("delete-tpu -y")
    tpuctl.ok("create-tpu -n bert --size v3-8")

    assert tpuctl.ok("run --json -- train").json["state"] == "succeeded"
    assert tpuctl.ok("logs 1 --json").json["state"] == "cancelled"


def test_the_pieces_are_python_functions_too(tpuctl):
    client = tpuctl.client()

    api.create_vm(name="bert", zone="us-central1-b", client=client)
    cluster = api.create_tpu(name="bert", size="v2-8", client=client)
    run = cluster.run(args=["train", "output=0"])

    assert (cluster.status().state, run.wait().exit_code) == ("ready", 0)
    assert [item.kind for item in api.delete_tpu(client=client).deleted] == ["tpu"]
    assert [item.kind for item in api.delete_vm(client=client).deleted] == ["vm", "bucket"]
    assert tpuctl.everything == []


def test_without_a_name_create_adds_to_your_only_cluster_and_asks_if_there_are_several(tpuctl):
    tpuctl.ok("create-vm -n theirs --zone us-central1-b", **tpuctl.colleague())
    tpuctl.ok("create-vm -n bert --zone us-central1-b")

    assert tpuctl.ok("create-tpu --size v2-8 --json").json["name"] == "bert"
    assert api.create_vm(client=tpuctl.client()).name == "bert"

    tpuctl.ok("create-vm -n ernie --zone us-central1-b")
    with tpuctl.unchanged():
        asked = tpuctl("create-tpu --size v2-8")
    assert asked.code == 2 and "bert, ernie" in asked.err
