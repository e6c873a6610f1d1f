"""`runs`, `show`, `compare` and `fetch` say what each run was."""

import json
from dataclasses import replace

import pytest

import tpuctl as api
from tpuctl.cli.output.ui import Ui, jsonable
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.runs.records import Packages

pytestmark = pytest.mark.slow

TOKEN = "hf_" + "aB3" * 12


def test_runs_carry_their_name_arguments_and_final_metrics(up):
    first = up.ok("run . --run-name baseline --json -- loss=0.25 'two words'").json
    up.ok("run . -d -- steps=500")

    done, live = up.ok("runs --json").json

    assert first["metrics"] == done["metrics"] == {"loss": 0.25}
    assert (done["run_name"], done["args"]) == ("baseline", ["loss=0.25", "two words"])
    assert (live["run_name"], live["metrics"], live["git_commit"]) == (None, {}, None)
    head, row, _ = up.ok("runs").out.splitlines()
    assert head.split()[-3:] == ["NAME", "loss", "ARGS"]
    assert row.endswith("baseline  0.25  loss=0.25 'two words'")


def test_final_metrics_are_read_from_the_bucket_only_once(up, queue):
    up.ok("run . -d -- loss=0.5")
    up.wait(60)
    with up.unchanged():
        assert up.ok("runs --json").json[0]["metrics"] == {"loss": 0.5}

    store = queue().store
    for entry in store.entries(paths.run_files(1)):
        store.delete(entry.path)

    assert up.ok("runs --json").json[0]["metrics"] == {"loss": 0.5}


@pytest.mark.parametrize("limit", ["metric_files.MAX_RUN_BYTES", "save.MAX_TOTAL_BYTES"])
def test_final_metrics_outlive_files_that_the_history_has_no_room_for(up, monkeypatch, limit):
    monkeypatch.setattr(f"tpuctl.cluster.history.{limit}", 1)
    up.ok("run . -d -- loss=0.5")
    up.wait(60)
    up.ok("down --purge -y")

    assert up.ok("runs --json").json[0]["metrics"] == {"loss": 0.5}


def test_large_logs_are_downloaded_only_for_a_run_that_is_asked_about(up, queue, monkeypatch):
    monkeypatch.setattr("tpuctl.runs.record.final_metrics.MAX_UNASKED_BYTES", 1)
    up.ok("run . -d")
    up.wait(60)
    queue().store.write(f"{paths.shared_checkpoints(1)}events.out.tfevents.1", b"not a record")
    queue().store.write(f"{paths.shared_checkpoints(1)}log.csv", b"step,loss\n1,0.5\n")

    before = up.ok("runs --json")
    shown = up.ok("show 1 --json").json

    assert before.json[0]["metrics"] == {} and "run 1 are left out" in before.err
    assert shown["metrics"]["loss"] == up.ok("runs --json").json[0]["metrics"]["loss"] == 0.5


def test_a_name_means_your_latest_run_of_that_name(up):
    for _ in range(2):
        up.ok("run . -d --run-name 3e-4")
    up.ok("run . -d -n bert -y --run-name 3e-4", **up.colleague())

    assert up.ok("show 3e-4 --json").json["number"] == 2
    assert "has no run nameless" in up("logs nameless").err


@pytest.mark.parametrize("name", ["12", "a/b", "sweep-1", "two words", "", "x" * 64])
def test_a_name_that_could_mean_something_else_is_refused(up, name):
    with up.unchanged():
        refused = up(f"run . -d --run-name '{name}'")

    assert refused.code == 2 and "--run-name cannot be" in refused.err


def test_arguments_too_long_for_metadata_are_listed_whole(up, queue):
    long = "é" * 9000
    up.ok(f"sweep . --grid n=1,2 -d -- n={{n}} {long}")

    assert all(0 < len(entry.note) < 8000 for entry in queue().listed().values())
    listed = up.ok("runs --json").json
    assert [(run["params"], run["args"]) for run in listed] == [
        ({"n": n}, [f"n={n}", long]) for n in "12"
    ]
    assert len(up.ok("sweeps sweep-1 --json").json["runs"]) == 2


def test_no_command_shows_a_secret(up):
    secrets = (TOKEN, "hunter2", "s3cretpw", "value-of-mine")
    words = f"--auth {TOKEN} --password hunter2 --db pg://me:s3cretpw@db/x"
    up.ok(f"run . -d --secret MINE --env LR=3 -- {words}", MINE=secrets[-1])
    up.ok("run . -d")

    for line in ("runs", "show 1", "compare 1 2", "rerun 1 --dry-run"):
        for result in (up.ok(line), up.ok(f"{line} --json")):
            assert "--password" in result.out
            assert not any(secret in result.out + result.err for secret in secrets)
    shown = up.ok("show 1 --json").json
    assert (shown["env"], shown["secrets"]) == ({"LR": "3"}, ["MINE"])


def test_a_narrow_table_keeps_the_arguments_that_differ(up, monkeypatch):
    for rate in ("0.001", "0.003"):
        common = "python train.py --config configs/large/base.yaml --epochs 90"
        up.ok(f"run --run-name lr{rate} -- {common} --lr {rate} loss={rate}")
    monkeypatch.setattr(Ui, "width", 80)

    lines = up.ok("runs").out.splitlines()

    assert max(map(len, lines)) <= 80
    assert "lr0.003  0.003  … --lr 0.003" in lines[2]


def test_show_says_why_each_attempt_ended(up):
    up.ok("run . -d --max-restarts 1 -- steps=30 checkpoint=5 fail=0:7:2")
    up.until(lambda: up.checkpoint() > 0)
    up.sim.preempt(up.node)
    up.ok("logs -f")

    shown = up.ok("show --json").json

    history = shown["attempt_history"]
    assert [each["outcome"] for each in history] == ["lost", "failed", "succeeded"]
    assert (history[1]["exit_code"], history[1]["worker"]) == (7, 0)
    assert history[0]["tpus"] != history[1]["tpus"]
    assert (shown["size"], shown["capacity"], shown["attempts"]) == ("v2-8", "spot", 3)
    text = up.ok("show").out
    assert history[0]["reason"] in text and history[1]["reason"] in text


def test_compare_lists_only_what_differed(up, queue):
    (up.folder / "same.py").write_text("1")
    for number, (rate, numpy) in enumerate((("1", "2.0"), ("2", "2.1")), 1):
        (up.folder / "model.py").write_text(rate)
        (up.folder / f"only{rate}.py").write_text("")
        up.ok(f"run . -e SEED={rate} -e SAME=1 -- --lr {rate} --epochs 3 loss={rate}")
        packages = Packages({"jax": "jax==1", "numpy": f"numpy=={numpy}"})
        queue().store.write(paths.packages(number), encode(packages))

    with up.unchanged():
        found = up.ok("compare 1 2 --json").json

    differences = {(each["kind"], each["name"]): each["values"] for each in found["differences"]}
    assert differences.pop(("file", "only2.py"))[0] is None
    assert len(set(differences.pop(("file", "model.py")))) == 2
    assert differences == {
        ("argument", "--lr"): ["1", "2"],
        ("argument", "loss"): ["1", "2"],
        ("variable", "SEED"): ["1", "2"],
        ("package", "numpy"): ["2.0", "2.1"],
    }
    assert found["metrics"] == {"loss": [1, 2]}
    cluster = up.client().cluster()
    assert api.compare(cluster.find_run(1), cluster.find_run(2)).metrics == {"loss": (1, 2)}
    assert "two or more" in up("compare 1").err


def test_compare_fits_many_runs_and_says_when_code_is_gone(up, queue, monkeypatch):
    for number in range(7):
        (up.folder / "model.py").write_text(f"{number}")
        up.ok(f"run . -d -- --out {'long/' * 30}{number}")
    queue().store.delete(queue().request(1).bundle)
    monkeypatch.setattr(Ui, "width", 80)

    result = up.ok("compare 1 2 3 4 5 6 7")

    assert max(map(len, result.out.splitlines())) <= 80
    assert all(queue().request(number).id in result.out for number in range(1, 8))
    assert f"the code of {queue().request(1).id} is gone" in result.err


def test_a_rewritten_request_cannot_steer_the_terminal_or_add_a_row(up, queue):
    up.ok("run . -d")
    up.ok("run . -d")
    evil = "a\x1b[2J\n9-fake"
    forged = replace(queue().request(1), run_name=evil, arguments=(evil,), envs={evil: evil})
    queue().add(forged, expect=None)

    for line in ("runs", "show 1", "compare 1 2"):
        out = up.ok(line).out
        assert "\x1b" not in out and "\n9-fake" not in out


def test_odd_arguments_and_metrics_do_not_break_a_listing(up, monkeypatch):
    cluster = up.client().cluster()
    cluster.run(".", ["caf\udce9", "", "[red]日本語" * 20, "loss=NaN"]).wait()
    cluster.run(".", ["loss=1" + "0" * 400]).wait()
    monkeypatch.setattr(Ui, "width", 80)

    for line in ("runs", "show 1", "compare 1 2"):
        assert "nan" in up.ok(line).out
    assert up.ok("runs --json").json[0]["metrics"] == {"loss": None}


def test_a_metrics_name_is_never_taken_for_a_time():
    value = {"metrics": {"precision_at": 0.5, "at": (0.5, None)}, "ended_at": 0.0}

    assert json.dumps(jsonable(value)) == json.dumps(
        value | {"ended_at": "1970-01-01T00:00:00.000Z"}
    )


def test_fetch_takes_several_runs(up):
    ids = [up.ok(f"run . -d -- steps={steps}").out.strip() for steps in (2, 4)]
    up.finish(2)

    assert up("fetch 1 9 --to out").code == 2 and not (up.folder / "out").exists()
    fetched = up.ok("fetch 1 2 1 --to out --json").json

    assert [run["outputs"] for run in fetched] == [str(up.folder / "out" / each) for each in ids]
    assert [(up.folder / "out" / each / "result.txt").read_text() for each in ids] == ["2\n", "4\n"]
    assert up.ok("fetch bert/2 --to one --json").json["outputs"] == str(up.folder / "one")


def test_show_says_when_no_package_was_installed(up, queue):
    up.ok("run . -d")
    queue().store.write(paths.packages(1), encode(Packages({})))

    assert "None were installed.\n  On the simulator" in up.ok("show").out
