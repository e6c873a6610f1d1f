"""What Orbax needs of a cluster: to read its bucket's metadata, and a folder that hosts share."""

import json

import pytest

from support.stage import UP, UP_SMALL
from tpuctl.sim.wire import Request

pytestmark = pytest.mark.slow

IMPORT = "import orbax.checkpoint as ocp\n"
MANAGER = "manager = ocp.CheckpointManager(folder)\n"
LOCAL = f"{IMPORT}folder = os.path.abspath('ckpt')\n{MANAGER}"


def warnings(tpuctl, files, job="train.py", *words):
    for name, text in files.items():
        (tpuctl.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (tpuctl.folder / name).write_text(text)
    said = tpuctl.ok(f"run {job} -d -- {' '.join(words)}").err
    return " ".join(said.split()) if "Orbax" in said else None


def test_hosts_with_no_role_of_their_own_can_read_their_buckets_metadata(tpuctl):
    account = tpuctl.sim.setup.add_service_account("least", ["roles/tpu.admin"])
    tpuctl.ok(f"{UP_SMALL} --tpu-only --service-account {account}")
    headers = {"authorization": f"Bearer {tpuctl.sim.add_user(account, ['roles/tpu.admin'])}"}

    reply = tpuctl.sim.handle(Request("GET", f"/storage/v1/b/{tpuctl.buckets[0]['name']}", headers))

    assert reply.status == 200, reply.body
    assert tpuctl.sim.calls["buckets.setIamPolicy"] == 1


@pytest.mark.parametrize(
    ("files", "job", "place", "line"),
    [
        ({"train.py": LOCAL}, "train.py", "train.py, line 2", "folder = os.path.abspath('ckpt')"),
        (
            {"train.py": f"{IMPORT}data = 'gs://a/b'\nckptr.save('/tmp/a', x)  # gs://a/c"},
            "train.py",
            "train.py, line 3",
            "ckptr.save('/tmp/a', x)",
        ),
        (
            {
                "job.yaml": "run: python -m lm.train",
                "src/lm/train.py": "from lm import saving",
                "src/lm/saving.py": f"{IMPORT}d = os.environ['TPUCTL_CHECKPOINT_DIR']\n{MANAGER}",
            },
            ".",
            "src/lm/saving.py, line 2",
            "d = os.environ['TPUCTL_CHECKPOINT_DIR']",
        ),
        (
            {"job.yaml": "run: python train.py --to $TPUCTL_CHECKPOINT_DIR", "train.py": LOCAL},
            ".",
            "the job's `run`",
            "python train.py --to $TPUCTL_CHECKPOINT_DIR",
        ),
        (
            {"a.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": LOCAL}]})},
            "a.ipynb",
            "a.ipynb, cell 1, line 2",
            "folder = os.path.abspath('ckpt')",
        ),
    ],
    ids=["variable", "literal", "module", "job-file", "notebook"],
)
def test_a_local_folder_on_several_hosts_is_warned_of_with_its_line(
    tpuctl, files, job, place, line
):
    tpuctl.ok(UP)

    said = warnings(tpuctl, files, job)

    assert f"{place}: Orbax seems to save to a local folder, and on 4 hosts" in said
    assert f"TPUCTL_CHECKPOINT_URL instead, in: {line}" in said


def test_launch_warns_before_it_makes_anything(tpuctl):
    (tpuctl.folder / "train.py").write_text(LOCAL)

    with tpuctl.unchanged():
        said = tpuctl.ok("launch train.py --size v2-32 --zone us-central1-a --dry-run").err

    assert "train.py, line 2: Orbax seems" in said


@pytest.mark.parametrize(
    ("up", "files", "words"),
    [
        (UP_SMALL, {"train.py": LOCAL}, ""),
        (UP, {"train.py": f"{IMPORT}folder = os.environ['TPUCTL_CHECKPOINT_URL']\n{MANAGER}"}, ""),
        (UP, {"train.py": LOCAL}, "--data_dir x --workdir gs://mine/a"),
        (UP, {"train.py": LOCAL, "base.yml": "output: gs://mine/a"}, "base.yml"),
        (UP, {"train.py": f"{LOCAL}ocp.options.MultiprocessingOptions(primary_host=None)"}, ""),
        (UP, {"train.py": "print(1)", "unused.py": LOCAL}, ""),
        (UP, {"train.py": "tf.train.CheckpointManager(state, 'ckpt', 2)"}, ""),
    ],
    ids=["one-host", "url", "argument", "config", "each-its-own", "unused", "tensorflow"],
)
def test_other_jobs_get_no_warning(tpuctl, up, files, words):
    tpuctl.storage().create("mine", "us-central1", {})
    tpuctl.ok(up)

    assert warnings(tpuctl, files, "train.py", words) is None
