"""How a snapshot's files are laid out in a local folder, beside what is already there."""

import random
from pathlib import PurePosixPath

import pytest

from support.snapshot_hosts import texts
from tpuctl.protocol.bucket import paths
from tpuctl.runs.outputs import is_mid_save


@pytest.mark.parametrize(
    ("stored", "local"),
    [
        ({"0/a": "x", "1/a": "x", "1/b/c": "y"}, {"a": "x", "b/c": "y"}),
        ({"10/a": "x", "2/a": "y"}, {"a": "y", "worker-10/a": "x"}),
        ({"0/a": "x", "1/a/b": "y"}, {"a": "x", "worker-1/a/b": "y"}),
        ({"0/a/b": "x", "1/a": "y"}, {"a/b": "x", "worker-1/a": "y"}),
        ({"0/A": "x", "0/a": "y"}, {"A": "x", "worker-0/a": "y"}),
        ({"0/tpuctl-logs/a": "x"}, {"worker-0/tpuctl-logs/a": "x"}),
        ({"0/folder/": "", "0/empty": ""}, {"empty": ""}),
    ],
    ids=["same", "differ", "file first", "folder first", "case", "logs", "placeholder"],
)
def test_hosts_share_one_folder_and_step_aside_where_they_disagree(gang, stored, local):
    for name, text in stored.items():
        gang.cloud.bucket().write(f"{paths.run_files(1)}outputs/{name}", text.encode())

    assert gang.fetch() == local


def test_whatever_the_names_nothing_is_lost_or_written_outside(gang, tmp_path):
    rng, bucket = random.Random(0), gang.cloud.bucket()
    parts = ["a", "a", "A", "worker-1", "..", ".", "", "~", "x" * 300]
    for case in range(40):
        workers = rng.choices(["0", "0", "1", "1", "..", "", "²"], k=8)
        names = {"/".join([w, *rng.choices(parts, k=rng.randrange(4))]) for w in workers}
        stored = {
            f"{paths.run_files(1)}outputs/{name}": str(n) for n, name in enumerate(sorted(names))
        }
        for name, text in stored.items():
            bucket.write(name, text.encode())
        top = tmp_path / str(case)

        fetched = gang.fetch(top / "up/up/run")

        assert sorted(fetched.values()) == sorted(texts(top).values()) == sorted(stored.values())
        for name in stored:
            bucket.delete(name)
        gang.cloud.sleep(2)


def test_a_name_in_both_the_output_and_the_working_folder_is_fetched_twice(gang, host):
    host.write("outputs/model.pt", "output")
    host.write("code/model.pt", "working")
    host.write("code/step_7/w")
    (host.space.code / "latest").symlink_to("step_7")
    host.end()

    assert gang.fetch() == {
        **{"model.pt": "output", "workdir/model.pt": "working"},
        **{"step_7/w": "x", "latest": "-> step_7"},
    }


def test_checkpoints_come_under_their_own_names(gang, host):
    host.write("code/out/checkpoint-5/model.pt", "working")
    gang.rest()
    assert gang.fetch(checkpoints=True) == {"out/checkpoint-5/model.pt": "working"}

    host.write("checkpoints/step_9/model.pt", "local")
    host.bucket.write(f"{paths.shared_checkpoints(1)}9/state", b"shared")
    host.end()
    assert gang.fetch(checkpoints=True) == {"step_9/model.pt": "local", "9/state": "shared"}


def test_outputs_from_the_middle_of_a_save_have_their_whole_versions_with_the_checkpoints(
    gang, host
):
    host.write("checkpoints/step")
    host.write("outputs/best.pt", "WHOLE MODEL")
    gang.rest()
    assert not is_mid_save(gang.saved)
    host.write("outputs/best.pt", "HALF")
    host.end(1)

    assert is_mid_save(gang.saved)
    assert gang.fetch(checkpoints=True) == {"step": "x", "best.pt": "WHOLE MODEL"}


def test_no_file_is_replaced_but_this_runs_own_unchanged_one(gang, host, tmp_path):
    folder = tmp_path / "results"
    folder.mkdir()
    (folder / "model.pt").write_text("last month's")
    for name in ("model.pt", "notes", "metrics"):
        host.write(f"outputs/{name}", "early")
    gang.rest()
    gang.fetch(folder)
    (folder / "notes").write_text("edited")
    for name in ("model.pt", "notes", "metrics"):
        host.write(f"outputs/{name}", "final")
    host.end()
    expected = {"model.pt": "last month's", "notes": "edited", "metrics": "final"}
    expected |= {"model.1-job-abcd.pt": "final", "notes.1-job-abcd": "final"}

    assert gang.fetch(folder) == gang.fetch(folder) == expected
    assert gang.download.renamed[PurePosixPath("model.pt")].name == "model.1-job-abcd.pt"
    gang.attempt = 0
    other = gang.start(number=2, id="2-job-wxyz")
    other.write("outputs/metrics", "of run 2")
    other.end()
    assert gang.fetch(folder) == expected | {"metrics.2-job-wxyz": "of run 2"}


@pytest.mark.parametrize("obstacle", ["link", "file"])
def test_a_link_or_file_where_a_folder_should_be_is_left_alone(gang, host, tmp_path, obstacle):
    for name in ("run", "mine"):
        (tmp_path / name).mkdir()
    data = tmp_path / "run/data"
    data.symlink_to(tmp_path / "mine") if obstacle == "link" else data.write_text("mine")
    before = texts(tmp_path / "run")
    host.write("outputs/data/a")
    host.end()

    assert gang.fetch(tmp_path / "run") == before | {"1-job-abcd/data/a": "x"}
    assert texts(tmp_path / "mine") == {}


def test_a_second_fetch_downloads_only_what_is_missing(gang, host, tmp_path):
    host.write("outputs/a", "a")
    host.write("outputs/b", "b")
    host.end()
    gang.fetch(tmp_path / "to")
    (tmp_path / "to/b").unlink()
    urls = []
    gang.cloud.before_request = lambda _, url: urls.append(url)

    assert gang.fetch(tmp_path / "to") == {"a": "a", "b": "b"}
    assert not any("outputs%2Fa" in url for url in urls)


def test_the_checkpoints_do_not_replace_the_outputs_in_one_folder(gang, host, tmp_path):
    host.write("outputs/model.pt", "final")
    host.write("checkpoints/model.pt", "step 900")
    host.end()
    gang.fetch(tmp_path / "to")

    both = gang.fetch(tmp_path / "to", checkpoints=True)

    assert both == {"model.pt": "final", "model.1-job-abcd.pt": "step 900"}
