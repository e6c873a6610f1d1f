import pytest
from pytest import approx

from support.queue import up_pool
from support.stage import ADOPT, ME, UP_SMALL
from support.sweeps.traps import Kill

pytestmark = pytest.mark.slow

LAUNCH = UP_SMALL.replace("up", "launch", 1)


def cost(tpuctl, flags="", **environment):
    """Also checks that the three ways to divide the total agree."""
    report = tpuctl.ok(f"cost --json {flags}", **environment).json
    clusters = report["clusters"]
    rest = sum(each["idle"] + each["controller"] for each in clusters)
    for rows, more in ((clusters, 0), (report["people"], 0), (report["runs"], rest)):
        assert sum(row["cost"] for row in rows) + more == approx(report["total"])
    return report


def near(amount):
    return approx(amount, abs=0.0005)


def hourly(tpuctl):
    status = tpuctl.ok("status --json").json
    return status["tpu"]["hourly_price"], status["vm"]["hourly_price"]


def test_nothing_has_cost_nothing(tpuctl):
    assert cost(tpuctl)["total"] == 0
    assert "No cluster" in tpuctl.ok("cost").err
    assert "like 90s" in tpuctl("cost --since 7").err


def test_status_down_and_cost_give_one_total(tpuctl):
    tpuctl.ok(UP_SMALL)
    run = tpuctl.ok("run --json -- train steps=20").json
    tpuctl.wait(30)

    with tpuctl.unchanged():
        report = cost(tpuctl)
    assert report["total"] == near(tpuctl.ok("status --json").json["spend"]["total"])
    assert [(each["id"], each["cost"]) for each in report["runs"]] == [
        (run["id"], near(run["cost"]))
    ]
    assert report["clusters"][0]["idle"] >= 30 / 3600 * hourly(tpuctl)[0]
    assert report["clusters"][0]["ended_at"] is None
    assert tpuctl.ok("delete-vm --json").json["spend"] is None

    total = tpuctl.ok("down --json").json["spend"]["total"]
    tpuctl.wait(3600)

    assert tpuctl.everything == []
    assert cost(tpuctl)["total"] == near(total) and total > report["total"]
    text = tpuctl.ok("cost").out
    assert "estimate from list prices" in text and "an upper bound" in text and "ended" in text


def test_launch_prints_the_total(tpuctl):
    said = tpuctl.ok(f"{LAUNCH} -- train steps=20").err
    first = cost(tpuctl)["total"]
    second = tpuctl.ok(f"{LAUNCH} --json -- train").json["down"]["spend"]["total"]

    assert f"total cost is ${first:.2f}, estimated from list prices" in said
    assert "an upper bound" in said.partition("total cost")[2]
    assert [each["cost"] for each in cost(tpuctl)["clusters"]] == [near(first), near(second)]
    assert cost(tpuctl, "-n gpt")["total"] == 0


def test_a_reused_bucket_keeps_the_charges_of_its_earlier_clusters(tpuctl):
    totals = []
    for _ in range(3):
        tpuctl.ok(UP_SMALL)
        tpuctl.ok("run -- train checkpoint=1")
        totals.append(near(tpuctl.ok("down --json").json["spend"]["total"]))
        assert [each["cost"] for each in cost(tpuctl)["clusters"]] == totals
    assert len(cost(tpuctl, **tpuctl.colleague())["clusters"]) == 3

    assert "did not put there" not in tpuctl.ok("down --purge -y").err
    assert [each["cost"] for each in cost(tpuctl)["clusters"]] == totals


def test_a_cluster_in_its_bucket_and_in_the_history_counts_once(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -- train")
    emptying = Kill(lambda r: r.method == "DELETE" and "/o/orders" in r.target, after=True)
    assert tpuctl.kill("down", emptying)

    before = cost(tpuctl)
    tpuctl.ok(f"{LAUNCH} -- train")

    assert len(before["clusters"]) == len(before["runs"]) == 1
    assert cost(tpuctl)["clusters"][:-1] == before["clusters"]
    assert len(tpuctl.ok("runs --json").json) == 2


def test_a_cluster_that_deleted_itself_stops_counting(tpuctl):
    tpuctl.ok(f"{LAUNCH} -d -- train steps=30")
    began, rate = tpuctl.record.created_at, sum(hourly(tpuctl))
    tpuctl.until(lambda: not tpuctl.hardware)
    at_most = (tpuctl.clock.time() - began + 120) / 3600 * rate
    tpuctl.wait(7200)

    report = cost(tpuctl)

    assert 30 / 3600 * rate < report["total"] < at_most
    assert report["clusters"][0]["ended_at"]
    assert cost(tpuctl, "--since 1h")["clusters"] == []
    assert tpuctl.ok("down --json").json["spend"]["total"] == approx(report["total"], abs=0.001)


@pytest.mark.parametrize("deleted", [False, True])
def test_since_counts_only_the_part_inside_the_period(tpuctl, deleted):
    tpuctl.ok(UP_SMALL)
    tpu, vm = hourly(tpuctl)
    tpuctl.ok("run -- train")
    tpuctl.ok("run -d -- train steps=200")
    ended = tpuctl.finish().ended_at
    tpuctl.wait(100)
    if deleted:
        tpuctl.ok("down --purge -y")
    period = tpuctl.clock.time() - ended + 50

    report = cost(tpuctl, f"--since {period}s")

    (run,) = report["runs"]
    assert (run["duration"], run["cost"]) == (approx(50, abs=2), approx(50 / 3600 * tpu, rel=0.05))
    assert report["total"] == approx(period / 3600 * (tpu + vm), rel=0.1 if deleted else 0.01)


def test_a_run_is_its_submitters_and_idle_time_the_owners(tpuctl):
    tpuctl.ok(UP_SMALL)
    run = tpuctl.ok("run -n bert -y --json -- train steps=10", **tpuctl.colleague()).json

    people = {each["person"]: each for each in cost(tpuctl)["people"]}

    assert people["ann@example.com"]["cost"] == near(run["cost"])
    assert people[ME]["runs"] == 0 < people[ME]["idle"]


def test_a_preempted_multislice_run_adds_up(tpuctl):
    first, _ = up_pool(tpuctl, 2)
    tpuctl.ok("run -d --slices 2 -- train steps=40 checkpoint=5")
    tpuctl.until(lambda: tpuctl.has("runs/*/logs/*"))
    tpuctl.sim.preempt(first)
    run = tpuctl.finish()

    report = cost(tpuctl)

    assert report["total"] == approx(tpuctl.ok("status --json").json["spend"]["total"], abs=0.01)
    assert report["runs"][0]["cost"] == approx(run.cost, rel=0.01)
    assert report["runs"][0]["duration"] == approx(run.duration, abs=0.5)


def test_a_lost_record_leaves_the_runs_and_a_warning(tpuctl):
    tpuctl.ok(UP_SMALL)
    run = tpuctl.ok("run --json -- train").json
    tpuctl.lose_record()

    assert "may be too low" in tpuctl.ok("cost").err
    assert not cost(tpuctl)["complete"]
    tpuctl.ok("down -y")
    assert cost(tpuctl)["total"] == near(run["cost"])
    assert tpuctl.ok("runs --json").json[0]["id"] == run["id"]


def test_an_adopted_tpu_counts_while_its_cluster_is_up(tpuctl):
    tpuctl.add_tpu_to_adopt()
    tpuctl.ok(f"{ADOPT} -y")
    run = tpuctl.ok("run --json -- train steps=10").json
    total = tpuctl.ok("down --json").json["spend"]["total"]
    tpuctl.wait(600)

    assert cost(tpuctl)["total"] == near(total)
    assert total > run["cost"] > 0
