"""A SkyPilot task, unchanged, on four process hosts."""

import json

import pytest

from support.executable import Tpuctl

pytestmark = pytest.mark.slow

TASK = """\
resources:
  accelerators: tpu-v2-32
envs:
  BUCKET:
file_mounts:
  ~/copied: gs://${BUCKET}/words
  ~/one.txt: gs://${BUCKET}/words/a.txt
  ~/mounted: {name: $BUCKET, store: gcs, mode: MOUNT}
  ~/local: ../local
setup: |
  rm ~/absent
  conda activate mine
  if [ $? -ne 0 ]; then conda create -y -n mine pip; fi
  cat ~/mounted/words/a.txt ~/copied/sub/b.txt >seen-in-setup-$SKYPILOT_SETUP_NODE_RANK
run: |
  conda activate mine
  bash ~/sky_workdir/report.sh
  echo spoilt >~/copied/a.txt
"""
REPORT = """\
seen=$(cat seen-in-setup-$SKYPILOT_NODE_RANK ~/copied/a.txt ~/one.txt ~/local/c.txt)\r
nodes=$(echo "$SKYPILOT_NODE_IPS" | wc -l)\r
echo "$SKYPILOT_NODE_RANK $SKYPILOT_NUM_NODES $((nodes)) $CONDA_DEFAULT_ENV $seen" >"$NOTES/$TPUCTL_RUN_ID-$SKYPILOT_NODE_RANK"\r
echo "$SKYPILOT_CLUSTER_INFO"\r
"""  # noqa: E501


def test_a_task_gets_its_variables_folders_mounts_and_copies(tmp_path, job):
    files = {"words/a.txt": "a", "words/sub/b.txt": "b", "local/c.txt": "c"}
    for name, text in {**files, "job/job.yaml": TASK, "job/report.sh": REPORT}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "user").mkdir()
    with Tpuctl(tmp_path / "user") as tpuctl:
        tpuctl.environment["TPUCTL_SIM"] = "1"
        tpuctl("up", "--zone", "us-central1-a", "--size", "v2-32", "--spot", "--tpu-only")
        (bucket,) = tpuctl.simulator.state()["objects"]
        tpuctl("data", "push", tmp_path / "words", f"gs://{bucket}/words")
        flags = ("--env", f"BUCKET={bucket}", "--env", f"NOTES={job.notes}", "--json")

        # The second finds its setup done, and the copy that the first has changed.
        runs = [tpuctl("run", job.folder, *flags).json["id"] for _ in range(2)]

        cluster = json.loads(tpuctl("logs").stdout.splitlines()[-1])
    for run in runs:
        assert [job.read(f"{run}-{n}") for n in range(4)] == [
            f"{n} 4 4 mine abaac\n" for n in range(4)
        ]
    assert (cluster["region"], cluster["zone"]) == ("us-central1", "us-central1-a")
