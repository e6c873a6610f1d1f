"""What a job's files tell the hosts about its working folder."""

from support.stage import UP_SMALL
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.runs.store import RunStore


def test_the_request_says_what_to_restore_and_what_to_leave_out(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    (tpuctl.folder / ".gitignore").write_text("out/")
    (tpuctl.folder / "job.yaml").write_text("run: train")
    tpuctl.ok("run . -d")
    (tpuctl.folder / ".tpuctlignore").write_text("*.log\n!keep.log")
    (tpuctl.folder / "job.yaml").write_text("run: train\nrestore_workdir: false")
    tpuctl.ok("run . -d")

    book = RunStore(tpuctl.storage().store(Location(tpuctl.buckets[0]["name"])))
    usual, chosen = book.request(1), book.request(2)
    assert (usual.restore_workdir, usual.ignore) == (True, ())
    assert (chosen.restore_workdir, [rule[0] for rule in chosen.ignore]) == (False, ["+", "-"])


def test_a_skypilot_tasks_restarts_give_way_to_the_flag(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    task = "run: train\nresources: {job_recovery: {max_restarts_on_errors: 2}}"
    (tpuctl.folder / "task.yaml").write_text(task)
    tpuctl.ok("run task.yaml -d")
    tpuctl.ok("run task.yaml -d --max-restarts 0")

    book = RunStore(tpuctl.storage().store(Location(tpuctl.buckets[0]["name"])))
    assert [book.request(number).max_restarts for number in (1, 2)] == [2, 0]
