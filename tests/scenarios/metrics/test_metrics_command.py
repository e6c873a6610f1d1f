"""`tpuctl metrics`, on whatever a job logs."""

import json
import math
import re

import pytest
from PIL import Image

from support.event_files import events
from support.stage import UP_SMALL
from tpuctl.cloud.storage.objects import ObjectStore
from tpuctl.errors import NotFound
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.store import Location

pytestmark = pytest.mark.slow

LOG = "step,loss,val_loss,lr\n1,4,5,0.1\n2,2,3,0.1\n3,1,2.5,0.1\n"


@pytest.fixture(autouse=True)
def screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def curve(result, name="loss", run=0):
    found = result.json["runs"][run]["series"][name]
    return list(zip(found["steps"], found["values"], strict=True))


def test_it_draws_the_losses_and_lists_the_rest(tpuctl, saved):
    saved({"log.csv": LOG})

    out = tpuctl.ok("metrics").out

    assert re.findall(r"^(\w+)\n +┌", out, re.M) == ["loss", "val_loss"]
    assert "2.5 at step 3" in out
    assert re.search(r"^lr +0.1 +0.1 +0.1 +3$", out, re.M)
    assert max(map(len, out.splitlines())) <= 80


def test_json_and_python_give_the_chosen_series(tpuctl, saved):
    saved({"log.csv": LOG, "metrics.json": '{"test_loss": 7}'})

    result = tpuctl.ok("metrics 1 -m 'VAL*' -m loss --json")
    (run,) = tpuctl.client().cluster().metrics(1, "*loss").runs

    assert result.json["names"] == ["val_loss", "loss"]
    assert curve(result) == [(1, 4), (2, 2), (3, 1)]
    assert run.series["val_loss"].values == [5, 3, 2.5]
    assert run.metrics == {"loss": 1, "val_loss": 2.5, "test_loss": 7}


def test_an_unknown_metric_gets_the_known_ones(tpuctl, saved):
    saved({"log.csv": LOG})

    result = tpuctl("metrics -m los")

    assert (result.code, "Did you mean 'loss'?" in result.err) == (2, True)


def test_with_no_metrics_it_says_what_to_write_and_where(tpuctl, saved):
    saved({})

    assert "$TPUCTL_OUTPUT_DIR" in tpuctl.ok("metrics").out
    assert "no curve to save" in tpuctl("metrics --to a.png").err
    assert ".png, .svg or .pdf" in tpuctl("metrics --to a.csv").err


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"metrics.json": '{"f1": 0.5}'}, r"f1 +0.5 +- +- +-"),
        ({"log.csv": "step,loss\n7,0.5\n"}, r"loss +0.5 +0.5 +0.5 +7"),
        ({"metrics.json": '{"loss": [3, 2, 1]}'}, "1 at step 2"),
        ({"log.csv": "step,loss\n1,nan\n2,nan\n"}, "loss +NaN"),
        ({"log.csv": "step,loss\n1,2\n2,inf\n3,nan\n"}, "inf since step 2"),
        ({"log.csv": "step,loss\n1,2\n2,nan\n3,1\n"}, "1 at step 3; NaN at step 2"),
        ({"log.csv": "step,loss\n10,2\n20,1\n30,\n40,\n"}, "NaN at step 30"),
        ({"log.csv": "step,loss\n1,2\n2,1\n3,1e30\n"}, r"loss  \(log scale\)"),
        ({"log.csv": "step,loss\n1,-1e308\n1e300,1e308\n"}, r"1e\+308 at step"),
        ({"log.csv": "loss\n0\n0\n"}, "0 at step 1"),
        (
            {"log.jsonl": lines(*({"step": s} | {f"m{i}": i for i in range(200)} for s in (1, 2)))},
            "192 more metrics",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_odd_series_are_shown_as_they_are(tpuctl, saved, files, expected):
    saved(files)

    assert re.search(expected, tpuctl.ok("metrics").out)


def test_names_stay_text_and_odd_values_can_be_saved(tpuctl, saved):
    names = ["$\\frac{$ x^2$", "[red]loss[/red]", "a\x1b[2Jb\nc\ud800", "_損失"]
    values = [(1, 2, 0, 1), (1e308, math.nan, 0, 1e9), (-1e308, math.inf, 0, 1)]
    rows = ({"step": i, **dict(zip(names, row, strict=True))} for i, row in enumerate(values))
    saved({"log.jsonl": lines(*rows)})

    out = tpuctl.ok("metrics -m '*'").out
    tpuctl.ok("metrics --to a.svg")
    said = tpuctl.ok("metrics --to plots/a.png").out

    assert {*names[:2], "a?[2Jb?c?"} <= set(out.splitlines())
    assert f"<!-- {names[0]} -->" in (tpuctl.folder / "a.svg").read_text()
    assert said == "Saved 4 charts in plots/a.png.\n"
    assert Image.open(tpuctl.folder / "plots/a.png").format == "PNG"


def test_a_sweeps_runs_share_a_chart_best_first(tpuctl, job_writes):
    job_writes(lambda run, attempt, step: {"log.jsonl": lines({"step": step, "f1": run * step})})
    tpuctl.ok("sweep --grid loss=5,6 --maximize f1 -- train loss={loss}")

    out = tpuctl.ok("metrics sweep-1 1 -m f1").out

    assert out.count("┌") == 1
    assert out.splitlines()[-2:] == ["** run 2 loss=6  6 at step 3", "oo run 1 loss=5  3 at step 3"]


def test_a_sweeps_failed_run_comes_last_whatever_it_logged(tpuctl, job_writes):
    job_writes(lambda run, attempt, step: {"log.jsonl": lines({"step": step, "error": run})})
    tpuctl("sweep --grid code=0,9 --minimize error -- train fail={code}:1")

    runs = tpuctl.ok("metrics sweep-1 --json").json["runs"]

    assert [(run["state"], run["metrics"]["error"]) for run in runs] == [
        ("succeeded", 2),
        ("failed", 1),
    ]


def test_runs_and_sweeps_of_several_clusters_are_shown_together(tpuctl, saved):
    saved({"log.csv": LOG})
    tpuctl.ok(UP_SMALL.replace("bert", "gpt"))
    tpuctl.ok("sweep -n gpt --grid lr=5 -- train steps=1 loss={lr}")

    runs = tpuctl.ok("metrics bert/1 gpt/sweep-1 --json").json["runs"]

    assert [(run["number"], run["params"]) for run in runs] == [(1, {}), (1, {"lr": "5"})]


def test_a_summary_with_no_step_does_not_keep_the_steps_that_are_repeated(tpuctl, saved):
    first = [{"step": 10, "loss": 4}, {"step": 20, "loss": 9}, {"loss": 9}]
    saved({"log.jsonl": lines(*first, {"step": 20, "loss": 2}, {"loss": 1})})

    assert curve(tpuctl.ok("metrics --json")) == [(10, 4), (20, 2), (21, 1)]


def test_a_resumed_run_continues_the_curve_and_has_its_own_final_values(tpuctl, job_writes):
    def additions(run, attempt, step):
        results = {"metrics.json": '{"f1": 1}'} if (run, step) == (1, 1) else {}
        return results | {"log.jsonl": lines({"step": run, "f1": run})}

    job_writes(additions)
    tpuctl.ok("run -- train steps=2 checkpoint=1")
    tpuctl.ok("run --resume 1 -- train steps=4")

    result = tpuctl.ok("metrics -m f1 --json")

    assert curve(result, "f1") == [(1, 1), (2, 2)]
    assert result.json["runs"][0]["metrics"] == {"f1": 2}


def test_a_resumed_run_does_not_claim_the_results_in_the_shared_folder(tpuctl, job_writes):
    job_writes(lambda run, attempt, step: {})
    tpuctl.ok("run -d -- train checkpoint=1")
    store = tpuctl.storage().store(Location(tpuctl.buckets[0]["name"]))
    store.write(f"{paths.shared_checkpoints(1)}metrics.json", b'{"f1": 1}')
    tpuctl.finish(1)
    tpuctl.ok("run -d --resume 1 -- train steps=4")
    tpuctl.ok("run -d --resume 1 -- train steps=30")
    tpuctl.until(lambda: tpuctl.run(3).state == "running")
    store.write(f"{paths.shared_checkpoints(3)}metrics.json", b'{"f1": 3}')
    tpuctl.finish(3)

    runs = tpuctl.ok("runs --json").json

    assert [run["metrics"] for run in runs] == [{"f1": 1}, {}, {"f1": 3}]


def test_following_shows_each_step_once_across_a_preemption(tpuctl, job_writes):
    def additions(run, attempt, step):
        return {
            f"events.out.tfevents.{attempt}": events((step, "events", attempt)),
            "log.jsonl": lines({"step": step, "loss": attempt}),
        }

    job_writes(additions)
    tpuctl.ok("run -d -- train steps=90")
    tpuctl.after(60, lambda: tpuctl.sim.preempt(tpuctl.node))

    result = tpuctl.ok("metrics -f --json")

    assert curve(result) == curve(result, "events") == [(step, 2) for step in range(1, 91)]
    assert re.search(r"running: loss 1 at step \d+", result.err)


def test_in_a_terminal_it_redraws_within_the_screen_and_keeps_the_last_chart(
    tpuctl, job_writes, monkeypatch
):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "LINES": "24"}.items():
        monkeypatch.setenv(name, value)
    row = {f"loss{index}": 1 for index in range(30)}
    job_writes(lambda run, attempt, step: {"log.jsonl": lines({"step": step} | row)})
    tpuctl.ok("run -d -- train steps=900")
    tpuctl.after(90, tpuctl.interrupt)

    result = tpuctl("metrics -f")

    *frames, kept = result.out.split("Ctrl-C stops watching")
    assert result.code == 130
    assert sum("┌" in frame for frame in frames) > 1
    assert max(frame.count("\n") for frame in frames) < 24
    assert "┌" in kept


def test_following_outlasts_snapshots_that_are_pruned_while_read(tpuctl, job_writes, monkeypatch):
    job_writes(lambda run, attempt, step: {"log.jsonl": lines({"step": step, "loss": 1})})
    tpuctl.ok("run -d -- train steps=90")
    read, until, pruned = ObjectStore.read, tpuctl.clock.time() + 60, []

    def pruning(store, path):
        found = read(store, path)
        if found and b'"loss"' in found.data and tpuctl.clock.time() < until:
            pruned.append(path)
            raise NotFound("It is gone.", cause="", remedy="")
        return found

    monkeypatch.setattr(ObjectStore, "read", pruning)

    result = tpuctl.ok("metrics -f --json")

    assert len(pruned) > 3
    assert (len(curve(result)), result.json["runs"][0]["problems"]) == (90, [])


def test_following_downloads_each_byte_once(tpuctl, job_writes):
    padding = events((0, "x" * 10_000, 0))
    job_writes(lambda run, attempt, step: {"tfevents": padding + events((step, "loss", 1))})
    tpuctl.ok("run -d -- train steps=100")
    sizes = []

    def count(request, handle):
        reply = handle(request)
        sizes.append(len(reply.body) * (b"x" * 100 in reply.body))
        return reply

    tpuctl.traps["user"] = count
    result = tpuctl.ok("metrics -f --json")

    assert len(curve(result)) == 100
    assert len(set(re.findall(r"at step (\d+)", result.err))) > 3
    assert 1_000_000 < sum(sizes) < 1_200_000


def test_a_log_that_is_rewritten_longer_is_read_again(tpuctl, job_writes):
    job_writes(lambda *_: {})
    tpuctl.ok("run -d -- train steps=90")
    store = tpuctl.storage().store(Location(tpuctl.buckets[0]["name"]))

    def write(value, count):
        rows = "".join(f"{step},{value}\n" for step in range(count))
        store.write(paths.shared_checkpoints(1) + "log.csv", f"step,loss\n{rows}".encode())

    write(1, 12_000)
    tpuctl.after(50, lambda: write(2, 13_000))
    result = tpuctl.ok("metrics -f --json")

    assert "loss 1 at step 11,999" in result.err
    assert curve(result) == [(step, 2) for step in range(13_000)]


def test_curves_outlive_the_bucket(tpuctl, saved):
    rows = "".join(f"{step},1\n" for step in range(20_000))
    saved({"log.csv": f"step,loss\n{rows}", "tfevents": events((1, "f1", 2), (2, "f1", 3))})
    tpuctl.ok("down --purge -y")

    result = tpuctl.ok("metrics -n bert --json")

    assert tpuctl.buckets == []
    assert (len(curve(result)), curve(result, "f1")) == (20_000, [(1, 2), (2, 3)])
