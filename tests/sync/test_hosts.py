"""Snapshots of several hosts."""

import shutil
from types import SimpleNamespace

import pytest

from tpuctl.protocol.snapshots.manifests import MID_SAVE_TIMEOUT_SECONDS

pytestmark = pytest.mark.slow


def shards(step, hosts):
    return {f"step_{step}/shard_{rank}": f"{step} of {rank}" for rank in range(hosts)}


def save(hosts, step, only=None):
    for rank, host in enumerate(hosts):
        if only in (None, rank):
            host.write(f"checkpoints/step_{step}/shard_{rank}", f"{step} of {rank}")


def test_every_host_gets_all_shards_and_its_own_version_of_a_shared_name(gang):
    hosts = gang.start(4)
    save(hosts, 100)
    for rank, host in enumerate(hosts[1:], 1):
        host.write("checkpoints/state.pt", f"host {rank}")
    gang.rest(10)

    for _ in range(3):
        found = [host.texts("checkpoints") for host in gang.start()]
        assert found == [shards(100, 4) | {"state.pt": f"host {r}"} for r in (1, 1, 2, 3)]
        gang.rest(10)
    assert gang.fetch(checkpoints=True) == shards(100, 4) | {
        **{"state.pt": "host 1", "worker-2/state.pt": "host 2", "worker-3/state.pt": "host 3"}
    }


def test_the_latest_attempts_write_or_deletion_wins_on_every_host(gang):
    first, _ = gang.start(2)
    for name in ("a/model.pt", "b/old.pt"):
        first.write(f"checkpoints/{name}", "attempt 1")
    gang.rest(10)
    _, second = gang.start()
    second.write("checkpoints/a/model.pt", "attempt 2")
    second.remove("checkpoints/b")
    gang.rest(10)

    for _ in range(2):
        assert [h.texts("checkpoints") for h in gang.start()] == [{"a/model.pt": "attempt 2"}] * 2
        gang.rest(10)


def test_a_snapshot_that_lacks_a_host_does_not_exist(gang):
    hosts = gang.start(2)
    save(hosts, 1)
    gang.rest(10)
    save(hosts, 2)
    gang.rest(30, hosts[:1])
    hosts[0].end(143, sigterm_at=gang.cloud.now)

    assert gang.start()[0].texts("checkpoints") == shards(1, 2)


@pytest.mark.parametrize("attempts", [1, 2])
def test_a_step_that_only_some_hosts_have_saved_is_not_whole(gang, attempts):
    hosts = gang.start(3)
    save(hosts, 1)
    gang.rest(10)
    hosts = gang.start() if attempts == 2 else hosts
    save(hosts, 2, only=1)
    gang.rest(10)

    assert gang.start()[0].texts("checkpoints") == shards(1, 3)


def test_one_that_the_others_never_save_counts_in_the_end(gang):
    hosts = gang.start(2)
    save(hosts, 1)
    gang.rest(10)
    save(hosts, 2, only=1)
    gang.rest(MID_SAVE_TIMEOUT_SECONDS + 20)

    assert "step_2/shard_1" in gang.start()[0].texts("checkpoints")


def test_the_shards_of_others_do_not_make_a_hosts_next_step_look_short(gang):
    save(gang.start(3), 1)
    gang.rest(10)
    save(gang.start(), 2)
    gang.rest(10)

    assert gang.start()[2].texts("checkpoints") == shards(1, 3) | shards(2, 3)


def test_a_host_that_only_tidies_up_does_not_hold_back_the_one_that_saves(gang):
    saver, tidier = gang.start(2)
    tidier.write("code/download.tar")
    gang.rest(10)
    tidier.remove("code/download.tar")
    gang.rest(10)
    saver.write("checkpoints/model.pt")
    gang.rest(10)

    assert gang.start()[1].texts() == {"checkpoints/model.pt": "x"}


@pytest.mark.parametrize("finished", [0, 1])
def test_a_host_that_has_finished_stands_with_its_last_files(gang, finished):
    hosts = gang.start(2)
    hosts[finished].write("outputs/early", "done")
    hosts[finished].end()
    for step in range(8):
        hosts[1 - finished].write("outputs/late", str(step))
        gang.rest(20)

    assert gang.start()[0].texts("outputs") == {"early": "done", "late": "7"}


def test_a_host_that_ended_after_the_instant_does_not_stand_in_for_it(gang):
    first, second = gang.start(2)
    first.write("checkpoints/a", "step 1")
    gang.rest(10, [first])
    second.write("checkpoints/b", "step 2")
    second.end(143, sigterm_at=gang.cloud.now)

    assert gang.saved.snapshots == []


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_slice_of_another_size_keeps_every_shard(gang, size):
    hosts = gang.start(3)
    save(hosts, 1)
    for host in hosts:
        host.end()

    gang.resume(size)
    gang.rest(10)
    gang.start()

    assert [host.texts("checkpoints") for host in gang.hosts] == [shards(1, 3)] * size


def test_where_all_shards_do_not_fit_each_host_gets_its_own(gang, monkeypatch):
    save(gang.start(3), 1)
    gang.rest(10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=15, total=10**12))
    monkeypatch.setattr("tpuctl.agent.sync.mid_save.tracker.disk_is_full", lambda _: False)

    for _ in range(2):
        found = [host.texts("checkpoints") for host in gang.start()]
        assert found == [{f"step_1/shard_{rank}": f"1 of {rank}"} for rank in range(3)]
        gang.rest(10)
    with pytest.raises(OSError, match="same number of hosts"):
        gang.start(2)


def test_all_hosts_start_from_the_same_snapshot_though_an_old_host_adds_one(gang):
    old = list(gang.start(2))
    save(old, 1)
    gang.rest(10)
    save(old, 2)
    old[0].end()
    asked = []

    def late(method, url):
        asked.append("base.json" in url and method == "GET")
        if asked[-1] and asked.count(True) == 1:
            old[1].end()

    gang.cloud.before_request, gang.hosts = late, []
    hosts = gang.start(2)
    for host in old:
        host.files.close()

    assert old[1].ended and [host.texts("checkpoints") for host in hosts] == [shards(1, 2)] * 2


def test_a_name_that_is_a_link_on_one_host_and_a_folder_on_another_leads_nothing_astray(gang):
    first, second = gang.start(2)
    first.write("checkpoints/a/shard_0")
    (first.space.checkpoints / "latest").symlink_to("a")
    second.write("checkpoints/latest/shard_1")
    gang.rest(10)

    assert [host.texts("checkpoints") for host in gang.start()] == [
        {"a/shard_0": "x", "latest": "-> a"},
        {"a/shard_0": "x", "latest/shard_1": "x"},
    ]
