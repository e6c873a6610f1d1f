import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainlib.data.manifest import Kind, Manifest, Shard, Split
from trainlib.errors import JobError


def test_jobs_understand_the_manifest_that_tpuctl_writes(digits):
    manifest = Manifest.parse((digits / "manifest.json").read_bytes())

    assert (manifest.train.count, manifest.test.count) == (4000, 1000)
    assert manifest.image_shape == (28, 28, 1)
    assert manifest.classes == tuple("0123456789")


def test_text_is_understood_and_an_image_job_explains_that_it_cannot_use_it(digits):
    document = json.loads((digits / "manifest.json").read_text())
    document.update(name="hamlet", features={"text": {}, "index": {}}, vocabulary=["a", "b"])

    manifest = Manifest.parse(json.dumps(document).encode())

    assert manifest.vocabulary == ("a", "b")
    with pytest.raises(JobError, match=r"hamlet contains text, but .* raw images.* shakespeare"):
        manifest.require(Kind.RAW)


@settings(deadline=None)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=12), st.integers(1, 256))
def test_every_example_goes_to_exactly_one_process(counts, processes):
    records = {f"f{n}": [(n, at) for at in range(count)] for n, count in enumerate(counts)}
    split = Split(tuple(Shard(file, len(held)) for file, held in records.items()))

    taken = []
    for process in range(processes):
        assignment = split.assignment(process, processes)
        read = [record for file in assignment.files for record in records[file]]
        share = read[assignment.offset :: assignment.stride]
        assert len(share) == assignment.count
        taken += share

    assert sorted(taken) == [record for held in records.values() for record in held]


@pytest.mark.parametrize("processes", [1, 2, 3, 4, 12, 48, 256])
def test_shares_are_even_also_with_more_processes_than_shards(processes):
    sizes = Split(tuple(Shard(f"f{n}", 7500) for n in range(8))).counts_per_process(processes)

    assert max(sizes) - min(sizes) <= 1


def test_a_host_fetches_only_the_shards_that_it_reads():
    split = Split(tuple(Shard(f"f{n}", 7500) for n in range(8)))

    assert split.assignment(1, 4).files == ("f1", "f5")
    assert split.assignment(9, 256).files == ("f1",)
    odd = Split(tuple(Shard(f"f{n}", 7500) for n in range(1001)))
    assert [len(odd.assignment(host, 4).files) for host in range(4)] == [251, 250, 250, 250]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.update(format=2), "has format 2, but this job reads format 1"),
        (lambda d: d.update(features={"audio": {}}), "its features are audio"),
        (lambda d: d["features"]["image"].update(dtype="int64"), "its images are int64"),
        (lambda d: d["splits"].pop("test"), "KeyError: 'test'"),
        (lambda d: d["splits"]["test"].update(shards=[]), "a split is empty"),
        (lambda d: d["splits"]["test"]["shards"][0].update(file="../x"), "not a plain file name"),
    ],
)
def test_an_unusable_manifest_is_refused_with_the_reason(digits, spoil, message):
    document = json.loads((digits / "manifest.json").read_text())
    spoil(document)

    with pytest.raises(JobError, match=message):
        Manifest.parse(json.dumps(document).encode())
