import hashlib
import json
from collections import Counter

import pytest

from data import made
from tpuctl.data import atomic_folder
from tpuctl.data.public import catalog, named
from tpuctl.data.public.download import RemoteFile
from tpuctl.errors import BadInput, TpuctlError


def build_sample(cache, on_progress=lambda _: None):
    return named.build("mnist", mirror=catalog.SAMPLES, cache=cache, on_progress=on_progress)


def sample_split(prefix):
    return made.idx_examples(catalog.SAMPLES / "mnist", prefix)


def test_the_shipped_sample_is_small_balanced_shuffled_and_credited():
    assert sum(path.stat().st_size for path in (catalog.SAMPLES / "mnist").iterdir()) < 2_000_000
    assert "Attribution-ShareAlike" in (catalog.SAMPLES / "mnist" / "NOTICE").read_text()
    for prefix, each in (("train", 400), ("t10k", 100)):
        labels = [label for _, label in sample_split(prefix)]
        assert Counter(labels) == dict.fromkeys(range(10), each)
        assert len(set(labels[:100])) == 10


def test_no_held_out_image_is_also_trained_on():
    assert len({image for image, _ in sample_split("train") + sample_split("t10k")}) == 5000


def test_the_manifest_lists_exactly_the_shards_beside_it(tmp_path):
    folder = build_sample(tmp_path)

    splits = json.loads((folder / "manifest.json").read_text())["splits"]
    listed = {shard["file"] for split in splits.values() for shard in split["shards"]}
    assert listed | {"manifest.json"} == {path.name for path in folder.iterdir()}
    assert {name: split["count"] for name, split in splits.items()} == {"train": 4000, "test": 1000}


def test_the_content_cannot_change_unless_the_folder_name_does(tmp_path):
    folder = build_sample(tmp_path)

    content = b"".join(path.name.encode() + path.read_bytes() for path in sorted(folder.iterdir()))
    assert folder == tmp_path / named.locate("mnist", mirror=catalog.SAMPLES)
    assert (named.locate("mnist"), hashlib.sha256(content).hexdigest()) == (
        "mnist-v2",
        "4e3c21596633d180d0d5300c18a6e6a27df6107ac55c0780d38528ec36ee2f56",
    )


def test_the_sample_is_never_taken_for_the_full_set():
    assert named.locate("mnist", mirror=catalog.SAMPLES) != named.locate("mnist")


def test_a_set_is_built_once(tmp_path):
    assert build_sample(tmp_path) == build_sample(tmp_path, on_progress=pytest.fail)


def test_the_loser_of_a_race_uses_the_winners_set(tmp_path):
    folder = build_sample(tmp_path, on_progress=lambda _: build_sample(tmp_path))

    assert atomic_folder.is_complete(folder)
    assert list(tmp_path.iterdir()) == [folder]


def test_an_interrupted_build_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_folder.create(tmp_path / "set") as draft:
        (draft / "manifest.json").touch()
        assert not (tmp_path / "set").exists()
        raise KeyboardInterrupt

    assert list(tmp_path.iterdir()) == []


def test_a_cache_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(TpuctlError, match="Could not write the dataset"):
        build_sample(tmp_path / "file" / "cache")


def test_an_unknown_name_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(BadInput, match="are: mnist"):
        named.build("minst", mirror=catalog.SAMPLES, cache=tmp_path, on_progress=pytest.fail)


def test_the_fashion_sample_has_named_classes_and_its_licence(tmp_path):
    folder = named.build("fashion-mnist", mirror=catalog.SAMPLES, cache=tmp_path, on_progress=print)

    manifest = made.manifest(folder)
    assert manifest["classes"][9] == "Ankle boot"
    assert [split["count"] for split in manifest["splits"].values()] == [1600, 400]
    assert "Zalando SE" in (catalog.SAMPLES / "fashion-mnist" / "NOTICE").read_text()


def test_the_shakespeare_sample_is_the_whole_play(tmp_path):
    folder = named.build("shakespeare", mirror=catalog.SAMPLES, cache=tmp_path, on_progress=print)

    play = made.text(folder, "train") + made.text(folder, "test")
    assert play == (catalog.SAMPLES / "shakespeare/hamlet.txt").read_text()


def test_a_rehearsal_says_that_cifar10_has_no_sample(tmp_path):
    with pytest.raises(BadInput, match="cifar10 is not available offline"):
        named.build("cifar10", mirror=catalog.SAMPLES, cache=tmp_path, on_progress=pytest.fail)


def test_cifar10_is_built_from_its_downloaded_archive(tmp_path):
    images, labels = made.examples(20, (32, 32, 3))
    (downloads := tmp_path / "downloads" / "cifar10").mkdir(parents=True)
    content = made.tar({"cifar/data_batch_1.bin": made.cifar_binary(images, labels)})
    (downloads / "cifar.tar.gz").write_bytes(content)
    file = RemoteFile("cifar.tar.gz", len(content), hashlib.sha256(content).hexdigest())

    entry = catalog.Entry("Photos", (), (file,))
    folder = named.build("cifar10", cache=tmp_path, on_progress=print, entry=entry)

    assert made.labelled(folder, "train", "test") == made.pairs(images, labels)
