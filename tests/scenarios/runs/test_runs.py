import pytest

from support.stage import UP, UP_SMALL, steps


def test_run_streams_worker_0_and_fetches_the_outputs(tpuctl):
    tpuctl.ok(UP)

    result = tpuctl.ok("run -- train steps=5")

    (folder,) = (tpuctl.folder / "tpuctl-runs").iterdir()
    assert result.out == steps(1, 5)
    assert (folder / "result.txt").read_text() == "5\n"
    assert len(list(folder.rglob("worker-*.log"))) == 4


def test_with_json_stdout_is_one_value_and_the_job_goes_to_stderr(tpuctl):
    tpuctl.ok(UP_SMALL)

    result = tpuctl.ok("run --json -- train")

    assert result.json.items() >= {"state": "succeeded", "exit_code": 0, "attempts": 1}.items()
    assert result.json["outputs"] == str(tpuctl.folder / "tpuctl-runs" / result.json["id"])
    assert "step 3" in result.err


def test_a_failure_gives_that_workers_error_and_code(tpuctl):
    tpuctl.ok(UP)

    result = tpuctl("run -- train fail=2:7")

    assert result.code == 7
    assert result.out.endswith("[worker 2] boom\n")
    assert "failed on worker 2" in result.err
    assert tpuctl.ok("logs").out == result.out
    assert tpuctl.ok("logs --worker 2").out == steps(1, 3) + "boom\n"
    assert tpuctl.ok("logs --worker all").out.count("] step 1\n") == 4
    assert tpuctl("logs --worker 4").code == 2


def test_runs_take_turns_and_a_cancelled_one_never_starts(tpuctl):
    tpuctl.ok(UP)
    for _ in range(3):
        tpuctl.ok("run -d -- train steps=20")
    tpuctl.ok("cancel 2")

    followed = tpuctl.ok("logs -f --json")

    third = followed.json
    assert "is queued behind run 1" in followed.err
    first, second = (tpuctl.ok(f"logs {number} --json").json for number in (1, 2))
    assert first["ended_at"] <= third["started_at"]
    assert (second["state"], second["started_at"], second["logs"]) == ("cancelled", None, [])
    assert (second["attempts"], second["cost"]) == (0, 0)
    assert third["logs"] == [{"attempt": 1, "worker": 0, "text": steps(1, 20), "truncated": False}]


def test_cancel_stops_the_run_and_keeps_the_cluster(tpuctl):
    tpuctl.ok(UP)
    run_id = tpuctl.ok("run -d -- train steps=1000").out.strip()
    tpuctl.wait(5)

    with tpuctl.unchanged():
        tpuctl.ok("cancel --dry-run")
    assert tpuctl.ok(f"cancel {run_id} --json").json["state"] == "cancelled"
    with tpuctl.unchanged():
        assert "already ended" in tpuctl.ok("cancel").err
    assert tpuctl("run -- train").code == 0


def test_ctrl_c_detaches_and_says_how_to_come_back(tpuctl):
    tpuctl.ok(UP_SMALL)

    def interrupt():
        raise KeyboardInterrupt

    tpuctl.after(5, interrupt)
    result = tpuctl("run -- train steps=20")

    assert result.code == 130
    assert "tpuctl logs -f 1" in result.err and "tpuctl cancel 1" in result.err
    assert tpuctl.ok("logs -f 1").out == steps(1, 20)


def test_a_fetch_in_mid_run_does_not_count_as_the_only_copy(tpuctl):
    tpuctl.ok(UP_SMALL)
    tpuctl.ok("run -d -- train steps=10")
    tpuctl.ok("fetch")
    tpuctl.wait(20)

    assert "unfetched outputs" in tpuctl.ok("down").out


def test_unchanged_code_and_data_are_staged_once(tpuctl):
    tpuctl.ok(UP_SMALL)

    first = tpuctl.ok("run mnist")
    staged = [m for m in tpuctl.changes("objects.insert") if "/staged/" in m.resource]
    tpuctl.ok("run mnist")

    assert "nothing was downloaded" in first.err
    assert any(change.resource.endswith(".tfrecord") for change in staged)
    assert [m for m in tpuctl.changes("objects.insert") if "/staged/" in m.resource] == staged


def test_a_dry_run_ships_nothing(tpuctl):
    tpuctl.ok(UP_SMALL)
    with tpuctl.unchanged():
        assert "--epochs '1 2'" in tpuctl.ok("run resnet --dry-run -- --epochs '1 2'").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run", "There is nothing to run."),
        ("run resnt", "Did you mean resnet?"),
        ("logs", "has no runs"),
        ("fetch 7", "has no run 7"),
        ("cancel nonsense", "has no run nonsense"),
        ("status -- x", "Unexpected argument"),
    ],
)
def test_bad_input_is_explained(tpuctl, line, words):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    with tpuctl.unchanged():
        result = tpuctl(line)

    assert result.code == 2 and words in result.err
