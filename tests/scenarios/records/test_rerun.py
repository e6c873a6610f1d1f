"""`rerun` repeats a stored run, and gives a rewritten request nothing that the user did not."""

import dataclasses
import shutil
from dataclasses import replace

import pytest

from support.secrets import readers
from support.stage import UP_SMALL
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.runs.images import ResolvedImage
from tpuctl.protocol.runs.records import Mount, Packages, Resumption
from tpuctl.runs.record.stored_code import read_code

pytestmark = pytest.mark.slow

TOKEN = "hf_" + "aB3" * 12
UP_OTHER = f"{UP_SMALL} --tpu-only".replace("bert", "other")
JOB = """
run: train
setup: ./prepare.sh
envs: {DEPTH: "3", HOME_OF: "$HOME"}
outputs: [logs]
"""


def changed(before, after):
    new = {"number", "id", "submitted_at", "rerun_of"}
    return {
        f.name
        for f in dataclasses.fields(before)
        if getattr(before, f.name) != getattr(after, f.name)
    } - new


def add_data(stage):
    (stage.folder / "corpus").mkdir()
    (stage.folder / "corpus/model.safetensors").write_text("weights")


def test_it_repeats_the_request_though_the_local_files_are_gone(up, queue):
    (up.folder / "job.yaml").write_text(JOB)
    (up.folder / "prepare.sh").write_text("#!/bin/sh\n")
    (up.folder / "prepare.sh").chmod(0o755)
    (up.folder / "link").symlink_to("prepare.sh")
    (up.folder / ".tpuctlignore").write_text("*.log")
    add_data(up)
    options = "--data ./corpus --max-restarts 2 --stall-timeout 1h --secret KEY --run-name a"
    up.ok(f"run . {options} -- loss=1", KEY="k" * 9)
    queue().store.write(paths.packages(1), encode(Packages({"jax": "jax==0.4"})))
    shutil.rmtree(up.folder)
    up.folder.mkdir()

    with up.unchanged():
        planned = up.ok("rerun a --dry-run --json").json
    result = up.ok("rerun a --json")

    first, second = queue().request(1), queue().request(2)
    assert (planned["files"], planned["secrets"], planned["warnings"]) == (4, ["KEY"], [])
    assert changed(first, second) == {"run_name", "packages"}
    assert (second.rerun_of, second.packages) == (first.id, {"jax": "jax==0.4"})
    assert result.json["metrics"] == {"loss": 1}


def test_arguments_and_variables_can_change(up, queue):
    up.ok("run . -d -e A=1 -e B=1")
    up.ok("rerun 1 -d -e B=2 -- loss=2")
    up.ok("rerun 2 -d --")
    up.client().cluster().rerun(2, env={"A": "3"})

    second, third, fourth = map(queue().request, (2, 3, 4))
    assert (second.command, second.arguments) == ('train "$@"', ("loss=2",))
    assert (second.envs, third.arguments) == ({"A": "1", "B": "2"}, ())
    assert (fourth.envs, fourth.arguments) == ({"A": "3", "B": "2"}, ("loss=2",))


def test_a_bare_command_is_replaced_only_by_a_whole_one(up):
    up.ok("run -d -- train --lr 1")

    assert "replace the whole command" in up("rerun 1 -- --lr 2").err
    assert up.ok("rerun 1 -d --json -- train --lr 2").json["args"] == ["train", "--lr", "2"]


def test_a_sweeps_point_keeps_its_values_and_does_not_join_the_sweep(up, queue):
    up.ok("sweep . --grid n=1 -d -- loss={n}")
    up.ok("rerun 1 -d")
    up.ok("rerun 1 -d -- loss=2")

    same, other = queue().request(2), queue().request(3)
    assert (same.sweep, same.params, other.params) == (None, {"n": "1"}, {})


def test_an_image_is_pinned_to_the_digest_that_ran(up, queue):
    digest = "sha256:" + "a" * 64
    up.ok("run -d --image python:3.12 -- train")
    assert "No digest is recorded" in up.ok("rerun 1 --dry-run").err
    queue().store.write(paths.image(1), encode(ResolvedImage(digest)))

    up.ok("rerun 1 -d")

    assert queue().request(2).image.name == f"python:3.12@{digest}"
    assert up.ok("compare 1 2 --json").json["differences"] == []


def test_a_dockerfile_keeps_its_built_image(up, queue):
    (up.folder / "Dockerfile").write_text("FROM python:3.12\nCOPY job.yaml /")
    up.ok("run . -d --image ./Dockerfile")
    image = queue().request(1).image
    queue().store.write(image.resolved_path(1), encode(ResolvedImage("sha256:1")))

    assert "Warning" not in up.ok("rerun 1 -d").err
    assert queue().request(2).image == image
    up.ok(UP_OTHER)
    assert "built again from Dockerfile" in up.ok("rerun bert/1 -n other -d").err


def test_another_cluster_gets_the_code_and_only_the_secrets_that_are_named(up, queue):
    add_data(up)
    first = up.ok("run . -d --data ./corpus --secret KEY", KEY="old value").out.strip()
    up.ok(UP_OTHER.replace("v2-8", "v3-8"))

    with up.unchanged():
        refused = up("rerun bert/1 -n other -y", KEY="new value")
    result = up.ok(f"rerun {first} -n other -d --secret KEY", KEY="new value")

    assert refused.code == 2 and "add --secret KEY" in refused.err
    assert "This cluster has a v3-8" in result.err and "bucket of cluster bert" in result.err
    before, after = queue().request(1), queue("other").request(1)
    assert "tpuctl-other-" in after.secrets["KEY"] and after.data_url == before.data_url
    assert read_code(queue("other").store, after.bundle) == read_code(queue().store, before.bundle)
    assert up.ok("compare bert/1 other/1 --json").json["differences"][0]["name"] == "size"


def test_after_launch_it_runs_from_the_history_and_says_that_the_data_is_gone(tpuctl):
    (tpuctl.folder / "job.yaml").write_text("run: train")
    add_data(tpuctl)
    launch = UP_SMALL.replace("up", "launch .", 1)
    first = tpuctl.ok(f"{launch} -y --data ./corpus --json -- loss=3").json["id"]
    assert tpuctl.buckets == []
    (tpuctl.folder / "job.yaml").unlink()
    assert "tpuctl up" in tpuctl(f"rerun {first}").err
    tpuctl.ok(UP_OTHER)

    gone = tpuctl(f"rerun {first}")
    second = tpuctl.ok(f"rerun {first} --data ./corpus --json").json["id"]

    assert "is gone" in gone.err and "given as ./corpus" in gone.err
    assert tpuctl.nodes, "the rerun took over the first run's --down"
    found = tpuctl.ok(f"compare {first} {second} --json").json
    assert (found["differences"], found["metrics"]) == ([], {"loss": [3, 3]})


def test_data_that_was_pushed_again_is_reported(up):
    add_data(up)
    up.ok("data push corpus texts")
    up.ok("run . -d --data texts")
    assert "pushed again" not in up.ok("rerun 1 --dry-run").err
    up.wait(2)
    (up.folder / "corpus/more").write_text("more")
    up.ok("data push corpus texts")

    assert "pushed again" in up.ok("rerun 1 --dry-run").err


def test_code_that_is_gone_or_replaced_is_refused(up, queue):
    up.ok("run . -d")
    (up.folder / "new.py").write_text("")
    up.ok("run . -d")
    store, first, second = queue().store, queue().request(1).bundle, queue().request(2).bundle
    up.wait(2)
    store.write(first, store.read(second).data)
    store.delete(second)

    assert "has changed" in up("rerun 1").err
    assert "is gone" in up("rerun 2").err
    up.wait(2)
    store.write(first, b"not an archive")
    assert "is damaged" in up("rerun 1").err


def test_tokens_in_the_code_stay_out_of_the_bucket(up, queue):
    (up.folder / "train.py").write_text(f"login('{TOKEN}')")
    up.ok("run . -d")
    up.ok("rerun 1 -d")

    assert changed(queue().request(1), queue().request(2)) == set()
    assert "contain a token" in up(f"rerun 1 -d -- {TOKEN}x").err
    (up.folder / "train.py").unlink()
    up.ok("run . -d")
    up.ok(f"rerun 3 -d -- {TOKEN}")
    assert queue().request(4).arguments == ("__tpuctl_token_0__",)


def test_a_resumed_run_starts_from_the_same_checkpoints(up, queue):
    up.ok("run . -- checkpoint=1")
    up.ok("run . --resume 1 -- steps=5")
    up.ok("rerun 2 -d")
    up.ok("rerun 2 -d --resume off")

    assert queue().request(3).resumes == queue().request(2).resumes
    assert queue().request(4).resumes is None


@pytest.mark.parametrize("place", ["", "AWS_KEY", "staged/secrets/x/y"])
def test_a_rewritten_request_gets_no_local_secret(up, queue, place):
    up.ok("run . -d")
    queue().add(replace(queue().request(1), secrets={"AWS_KEY": place}), expect=None)

    with up.unchanged():
        refused = up("rerun 1 -d -y", AWS_KEY="very private")

    assert refused.code == 2 and "needs secrets" in refused.err


def test_a_rewritten_request_names_no_local_file_or_variable(up, queue):
    add_data(up)
    up.ok("run . -d")
    forged = {"data": "./corpus", "data_url": "./corpus", "envs": {"A": "${PRIVATE}"}}
    setup = "pip install --index-url https://${PRIVATE}@localhost:1 -r corpus/model.safetensors"
    queue().add(replace(queue().request(1), setup=setup, **forged), expect=None)

    up.ok("rerun 1 -d -y", PRIVATE="very private")

    assert (queue().request(2).envs, queue().request(2).data_url) == (forged["envs"], "")
    assert not up.has("staged/local/*")


def test_a_rewritten_request_gets_no_access_unasked(tpuctl, queue):
    tpuctl.sim.add_user("trainer@sim-project.iam.gserviceaccount.com", ["roles/tpu.admin"])
    tpuctl.storage().create("payroll", "us-central1", {})
    tpuctl.sim.setup.add_secret("prod", "very private")
    tpuctl.ok(UP_OTHER)
    tpuctl.ok("run -n other -- train checkpoint=1")
    tpuctl.ok(f"{UP_SMALL} --tpu-only --service-account trainer")
    tpuctl.ok("run -n bert -d -- train")
    original = queue().request(1)
    forgeries = {
        "secret prod": {"secrets": {"A": "projects/sim-project/secrets/prod/versions/1"}},
        "gs://payroll": {"mounts": (Mount("m", "gs://payroll"),)},
        "read access to gs://": {
            "resumes": Resumption(Location(queue("other").store.location.bucket), 1)
        },
    }

    for named, fields in forgeries.items():
        tpuctl.wait(2)
        queue().add(replace(original, **fields), expect=None)
        with tpuctl.unchanged():
            refused = tpuctl("rerun 1 -n bert -d")
        assert refused.code == 2 and named in refused.err
    assert readers(tpuctl, "prod") == {}
