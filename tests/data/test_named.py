import hashlib
import json
from collections import Counter

import pytest

from tpuctl.data import idx, mnist, named, shards
from tpuctl.errors import BadInput, TpuctlError


def build_sample(cache, on_progress=lambda _: None):
    return named.build("mnist", sample=True, cache=cache, on_progress=on_progress)


def sample_split(prefix):
    return idx.read_labelled_images(
        mnist.SAMPLE / f"{prefix}-images-idx3-ubyte.gz",
        mnist.SAMPLE / f"{prefix}-labels-idx1-ubyte.gz",
    )


def test_the_shipped_sample_is_small_balanced_shuffled_and_credited():
    assert sum(path.stat().st_size for path in mnist.SAMPLE.iterdir()) < 2_000_000
    assert "Attribution-ShareAlike" in (mnist.SAMPLE / "NOTICE").read_text()
    for prefix, each in (("train", 400), ("t10k", 100)):
        _, labels = sample_split(prefix)
        assert Counter(labels.values) == dict.fromkeys(range(10), each)
        assert len(set(labels.values[:100])) == 10


def test_no_held_out_image_is_also_trained_on():
    splits = [sample_split(prefix)[0] for prefix in ("train", "t10k")]

    assert len({images.item(at) for images in splits for at in range(len(images))}) == 5000


def test_the_manifest_lists_exactly_the_shards_beside_it(tmp_path):
    folder = build_sample(tmp_path)

    splits = json.loads((folder / "manifest.json").read_text())["splits"]
    listed = {shard["file"] for split in splits.values() for shard in split["shards"]}
    assert listed | {"manifest.json"} == {path.name for path in folder.iterdir()}
    assert {name: split["count"] for name, split in splits.items()} == {"train": 4000, "test": 1000}


def test_the_content_cannot_change_unless_the_folder_name_does(tmp_path):
    folder = build_sample(tmp_path)

    content = b"".join(path.name.encode() + path.read_bytes() for path in sorted(folder.iterdir()))
    assert folder == tmp_path / named.locate("mnist", sample=True)
    assert (folder.name, hashlib.sha256(content).hexdigest()) == (
        "mnist-sample-v1",
        "4a06c768651abe82a2227149083900077b00576d44250b858e80a967acd4cfac",
    )


def test_the_sample_is_never_taken_for_the_full_set():
    assert named.locate("mnist", sample=True) != named.locate("mnist", sample=False)


def test_a_set_is_built_once(tmp_path):
    assert build_sample(tmp_path) == build_sample(tmp_path, on_progress=pytest.fail)


def test_the_loser_of_a_race_uses_the_winners_set(tmp_path):
    folder = build_sample(tmp_path, on_progress=lambda _: build_sample(tmp_path))

    assert shards.is_whole(folder)
    assert list(tmp_path.iterdir()) == [folder]


def test_an_interrupted_build_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), shards.publishing(tmp_path / "set") as draft:
        mnist.convert(mnist.SAMPLE, draft, name="set")
        assert not (tmp_path / "set").exists()
        raise KeyboardInterrupt

    assert list(tmp_path.iterdir()) == []


def test_a_cache_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(TpuctlError, match="Could not write the data set"):
        build_sample(tmp_path / "file" / "cache")


def test_an_unknown_name_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(BadInput, match="are: mnist"):
        named.build("minst", sample=True, cache=tmp_path, on_progress=pytest.fail)
