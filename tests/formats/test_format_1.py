"""What format 1 stored must open whole in every later release. Never regenerate the fixture."""

import json
from pathlib import Path

import pytest

from support.stage import UP_SMALL, Stage, steps
from tpuctl.protocol.cluster import ClusterRecord
from tpuctl.protocol.codec import BadRecord, decode
from tpuctl.protocol.store import Location

KEPT = json.loads((Path(__file__).parent / "v1/bucket.json").read_text())


def test_a_kept_bucket_can_be_read_fetched_and_reused(tmp_path):
    with Stage(tmp_path) as tpuctl:
        storage = tpuctl.storage()
        storage.create(KEPT["bucket"], "us-central1", KEPT["labels"])
        for name, text in KEPT["objects"].items():
            storage.store(Location(KEPT["bucket"])).write(name, text.encode())
        tpuctl.wait(2)

        status = tpuctl.ok("status --json").json
        runs = [tpuctl.ok(f"logs {number} --json").json for number in (1, 2, 3)]
        tpuctl.ok("fetch 1 --to out")
        tpuctl.ok(UP_SMALL)

        assert status["state"] == "ended" and status["spend"]["total"] > 0
        fates = [(run["state"], run["attempts"]) for run in runs]
        assert fates == [("succeeded", 2), ("succeeded", 2), ("cancelled", 1)]
        assert runs[0]["logs"][-1]["text"].endswith(steps(4, 4))
        assert (tpuctl.folder / "out/result.txt").read_text() == "4\n"
        assert tpuctl.ok("run --json -- train").json["number"] == 4
        assert len(tpuctl.buckets) == 1


@pytest.mark.parametrize(
    "change", [{"format": "1"}, {"name": 3}, {"intents": [{}]}, {"wishes": None}, {"limits": []}]
)
def test_a_damaged_record_is_named(change):
    fields = json.loads(KEPT["objects"]["cluster.json"]) | change

    with pytest.raises(BadRecord, match="gs://here is damaged"):
        decode(ClusterRecord, json.dumps(fields), "gs://here")
