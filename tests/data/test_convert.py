"""What holds for every conversion: seeded properties, the destination, and the command."""

import json
import os
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from data import made
from tpuctl.data.convert.convert import Progress, convert
from tpuctl.data.convert.fingerprint import fingerprint
from tpuctl.errors import BadInput


@pytest.fixture
def source(tmp_path):
    images, labels = made.examples(40)
    return made.write(tmp_path / "source", {"a.csv": made.table(images, labels).encode()})


@pytest.mark.parametrize("seed", range(8))
def test_every_example_is_written_once_and_a_tenth_of_each_class_is_held_out(tmp_path, seed):
    chance = random.Random(seed)
    sizes = [chance.randint(2, 150) for _ in range(chance.randint(1, 6))]
    shape = (chance.randint(1, 90), chance.randint(1, 90), chance.choice([1, 3]))
    images, _ = made.examples(sum(sizes), shape, seed)
    labels = np.repeat(np.arange(len(sizes), dtype=np.uint8), sizes)
    made.write(tmp_path / "source", {"x": made.idx(images), "y": made.idx(labels)})

    converted = convert(tmp_path / "source", tmp_path / "out")

    assert made.labelled(converted.folder, "train", "test") == made.pairs(images, labels)
    held = Counter(label for _, label in made.labelled(converted.folder, "test"))
    assert all(held[at] and abs(held[at] - size / 10) < 1 for at, size in enumerate(sizes))
    assert "10% of each class" in converted.notes[0]


@pytest.mark.parametrize("length", [10, 1010, 1122, 1123, 10_100, 11_222, 600_001])
def test_passages_make_up_the_text_and_its_last_tenth_is_held_out(tmp_path, length):
    text = "".join(random.Random(length).choices("ab é✓𝄞\n", k=length))
    made.write(tmp_path, {"a.txt": text.encode()})

    folder = convert(tmp_path / "a.txt", tmp_path / "out").folder

    cut = length - length // 10
    passages = made.records(folder, "train") + made.records(folder, "test")
    assert (made.text(folder, "train"), made.text(folder, "test")) == (text[:cut], text[cut:])
    assert sorted(it["index"] for it in passages) == list(range(len(passages)))
    assert max(len(it["text"].decode()) for it in passages) <= 1010
    assert made.manifest(folder)["vocabulary"] == sorted(set(text))


def test_a_source_sorted_by_label_is_mixed_from_its_first_records(tmp_path):
    images, labels = made.examples(2000)
    made.write(tmp_path, {"a.npz": made.npz(x=images, y=np.sort(labels))})

    folder = convert(tmp_path / "a.npz", tmp_path / "out").folder

    assert {it["label"] for it in made.records(folder, "train")[:30]} == {0, 1, 2, 3}


def test_an_earlier_conversion_is_replaced_even_inside_the_source(source):
    convert(source, source / "out")

    again = convert(source, source / "out", classes=list("abcd"))

    assert (made.manifest(source / "out")["classes"], again.skipped) == (list("abcd"), ())
    assert sorted(path.name for path in source.iterdir()) == ["a.csv", "out"]


@pytest.mark.parametrize("mine", ["notes.txt", "manifest.json", "train-9.tfrecord"])
@pytest.mark.parametrize("meanwhile", [False, True])
def test_a_folder_with_anything_else_is_left_alone(source, tmp_path, mine, meanwhile):
    out = convert(source, tmp_path / "out").folder
    before = made.content(out)
    if not meanwhile:
        made.write(out, {mine: b"{}"})

    with pytest.raises(BadInput, match="Cannot write to"):
        convert(source, out, on_progress=lambda _: made.write(out, {mine: b"{}"}))

    assert made.content(out) == {**before, mine: b"{}"}


def test_an_interruption_keeps_the_earlier_conversion_and_leaves_nothing_else(source, tmp_path):
    before = made.content(convert(source, tmp_path / "out").folder)

    def interrupt(progress):
        if progress == Progress("Writing", 36, 40):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(source, tmp_path / "out", name="other", on_progress=interrupt)

    assert made.content(tmp_path / "out") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "source"]


def test_the_earlier_conversion_stays_until_the_new_one_is_on_disk(source, tmp_path, monkeypatch):
    before = made.content(convert(source, tmp_path / "out").folder)

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert(source, tmp_path / "out", name="other")

    assert made.content(tmp_path / "out") == before


def test_too_few_class_names_are_refused(source, tmp_path):
    with pytest.raises(BadInput, match="4 classes, but 2 were named"):
        convert(source, tmp_path / "out", classes=["cat", "dog"])


def test_a_link_back_to_the_source_is_refused(source, tmp_path):
    (source / "again").symlink_to(source)

    with pytest.raises(BadInput, match="link to one of its parent folders"):
        convert(source, tmp_path / "out")


def test_the_fingerprint_changes_only_when_a_file_does(source):
    first = fingerprint(source)
    assert fingerprint(source) == first

    (source / "a.csv").rename(source / "b.csv")
    renamed = fingerprint(source)
    (source / "b.csv").write_text("shorter")

    assert len({first, renamed, fingerprint(source)}) == 3


def test_the_named_sets_load_neither_numpy_nor_pillow_until_they_convert():
    code = "import sys, tpuctl.data.public.named; print({'numpy', 'PIL'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_name_that_the_locale_cannot_print_is_escaped(source, tmp_path):
    command = [sys.executable, "-m", "tpuctl", "data", "convert", source, tmp_path / "out"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}

    said = subprocess.check_output([*command, "--classes", "Bär,b,c,d"], env=environment)

    assert rb"classes (4): B\xe4r (10)" in said


def test_the_command_reports_counts_and_skipped_files(source, tmp_path):
    (source / "notes.md").write_text("mine")
    command = [sys.executable, "-m", "tpuctl", "data", "convert", source, tmp_path / "out"]

    said = subprocess.check_output(command, text=True)
    result = json.loads(subprocess.check_output([*command, "--json"]))

    assert "36 train, 4 test" in said and "Files skipped (1): notes.md" in said
    assert (result["counts"], result["skipped"]) == ({"train": 36, "test": 4}, ["notes.md"])
    assert "classes (4): 0 (10), 1 (10)" in said and "encoding: ascii (1 file)" in said
    assert (result["class_counts"]["train"], result["encodings"]) == ([9] * 4, {"a.csv": "ascii"})
