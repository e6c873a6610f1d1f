"""Image files as people keep them: each image must land in its split, under its class."""

import json

import numpy as np
import pytest

from data import made
from tpuctl.data.convert.convert import convert
from tpuctl.errors import BadInput

# An image's one pixel is its number, so that it can be found again.
PICTURES = [made.picture(np.full((1, 1), at, np.uint8)) for at in range(24)]
KINDS = ["cat", "dog"] * 4
TRAIN, TEST, ALL = range(6), range(6, 8), range(8)
SPLIT = {at: ("train" if at in TRAIN else "test", KINDS[at]) for at in ALL}


def fields(at):
    split = "train" if at in TRAIN else "test"
    return {"at": at, "kind": KINDS[at], "n": at % 2, "not": 1 - at % 2, "split": split}


def images(pattern, which=ALL):
    return {pattern.format(**fields(at)): PICTURES[at] for at in which}


def rows(header, pattern, which=ALL):
    lines = [header] * bool(header) + [pattern.format(**fields(at)) for at in which]
    return "".join(line + "\n" for line in lines).encode()


def halves(train, test):
    return images(train, TRAIN) | images(test, TEST)


def run(folder, files, **options):
    return convert(made.write(folder / "source", files), folder / "out", workers=1, **options)


def placed(converted):
    return {
        it["image"][0]: (split, converted.classes[it["label"]] if "label" in it else None)
        for split in converted.counts
        for it in made.records(converted.folder, split)
    }


FLAT = images("images/p{at}.png")
TABLE = rows("file,label,split", "p{at}.png,{kind},{split}")
LAYOUTS = {
    "splits-in-classes": images("{kind}/{split}/{at}.png"),
    "test-beside-classes": halves("{kind}/{at}.png", "test/{kind}/{at}.png"),
    "splits-in-a-train-folder": images("train/{split}/{kind}/{at}.png"),
    "splits-with-a-prefix": images("pets_{split}/pets_{split}/{kind}/{at}.png"),
    "splits-in-names": images("{kind}/{split}_{at}.png"),
    "classes-in-names": images("{split}/{kind}.{at}.png"),
    "classes-in-another-case": images("train/{kind}/{at}.png", TRAIN)
    | {"test/Cat/6.png": PICTURES[6], "test/DOG/7.png": PICTURES[7]},
    "a-copy-beside-the-splits": images("{split}/{kind}/{at}.png")
    | images("pets/{split}/{kind}/{at}.png"),
    "masks-in-classes": images("{split}/{kind}/images/{at}.png")
    | dict.fromkeys(images("{split}/{kind}/masks/{at}.png"), PICTURES[9]),
    "an-archive-for-each-split": {
        "train.zip": made.zipped(images("{kind}/{at}.png", TRAIN)),
        "test.zip": made.zipped(images("{kind}/{at}.png", TEST)),
    },
    "table": FLAT | {"labels.csv": TABLE},
    "table-beside-an-archive": {"images.zip": made.zipped(FLAT), "labels.csv": TABLE},
    "spreadsheet": FLAT
    | {
        "a.txt": (b"Pets, 2024\r\n\r\n" + TABLE.replace(b",", b"\t") + b"\t\t\n")
        .decode()
        .encode("utf-16")
    },
    "semicolons-swapped": FLAT | {"a.csv": rows("Set;Class;Image", '{split}; "{kind}" ;p{at};;')},
    "cells-of-several-lines": FLAT
    | {"a.csv": rows("note,file,label,split", '"a,\n""b""",p{at}.png,{kind},{split}')},
    "paths-of-another-machine": images("images/{at}.png")
    | {"a.csv": rows("path,label,split", "C:\\data\\images\\{at}.JPG,{kind},{split}")}
    | {"more/0.png": PICTURES[9]},
    "ids-without-their-zeros": images("00{at}.png")
    | {"a.csv": rows(",id,breed,split", "{not},{at},{kind},{split}")},
    "flag-for-the-split": FLAT
    | {
        "a.csv": rows("name,label,is_valid", "p{at}.png,{kind},False", TRAIN)
        + rows("", "p{at}.png,{kind},True", TEST)
    },
    "a-table-for-each-split": FLAT
    | {"train.csv": rows("id,label", "p{at},{kind}", TRAIN)}
    | {"valid.csv": rows("id,label", "p{at},{kind}", TEST)},
    "splits-that-count-alike": images("train/{at}.png", TRAIN)
    | {"test/0.png": PICTURES[6], "test/1.png": PICTURES[7]}
    | {"trainLabels.csv": rows("id,label", "{at},{kind}", TRAIN)}
    | {"testLabels.csv": b"id,label\n0,cat\n1,dog\n"},
    "folders-that-are-only-parts": halves("part_1/p{at}.png", "part_2/p{at}.png")
    | {"a.csv": rows("image_id,dx,split", "p{at},{kind},{split}")},
    "folders-that-are-patients": halves("ann/p{at}.png", "bob/p{at}.png") | {"a.csv": TABLE},
    "numbers-and-names": FLAT
    | {"a.csv": rows("file,label,label_name,split", "p{at}.png,{n},{kind},{split}")},
    "numbers-and-a-list-of-names": images("{split}/{n}/{at}.png") | {"classes.txt": b"cat\ndog\n"},
    "numbers-and-a-map-of-names": images("{at}.png")
    | {"a.csv": rows("id,label,split", "{at},{n},{split}")}
    | {"label_map.json": b'{"0": "cat", "1": "dog"}'},
    "folders-and-numbers": halves("train/{kind}/p{at}.png", "test/p{at}.png")
    | {"a.csv": rows("Width,ClassId,Path", "1,{not},{split}/p{at}.png")},
    "caffe-lists": images("my pets/a {at}.png")
    | {"train.txt": rows("", "my pets/a {at}.png {kind}", TRAIN)}
    | {"val.txt": rows("", "my pets/a {at}.png {kind}", TEST)},
    "food-101": images("images/{kind}/{at}.png")
    | {
        "meta/train.txt": rows("", "{kind}/{at}", TRAIN),
        "meta/test.txt": rows("", "{kind}/{at}", TEST),
    }
    | {"meta/test.json": b'{"cat": ["cat/6"], "dog": ["dog/7"]}', "meta/classes.txt": b"cat\ndog"},
    "tiny-imagenet": halves("train/{kind}/images/p{at}.JPEG", "val/images/p{at}.JPEG")
    | {"train/cat/cat_boxes.txt": b"p0.JPEG\t0\t0\t7\t7\np2.JPEG\t1\t0\t7\t7\n"}
    | {"val/val_annotations.txt": rows("", "p{at}.JPEG\t{kind}\t0\t0\t7\t7", TEST)},
    "imagenet-swapped": halves("train/{kind}/p{at}.png", "val/p{at}.png")
    | {"LOC_val_solution.csv": rows("PredictionString;ImageId", "{kind} 1 2 3 4;p{at}", TEST)},
    "hugging-face": images("{split}/p{at}.png")
    | {"train/metadata.jsonl": rows("", '{{"file_name": "p{at}.png", "label": "{kind}"}}', TRAIN)}
    | {"test/metadata.csv": rows("file_name,label", "p{at}.png,{kind}", TEST)},
    "roboflow": halves("train/p{at}.png", "valid/p{at}.png")
    | {"train/_classes.csv": rows("filename, cat, dog", "p{at}.png, {not}, {n}", TRAIN)}
    | {"valid/_classes.csv": rows("filename, cat, dog", "p{at}.png, {not}, {n}", TEST)}
    | {"README.roboflow.txt": b"Exported."},
    "a-folder-for-each-class-and-split": images("{kind}_{split}/{at}.png"),
    "a-stray-settings-file": images("{split}/{kind}/{at}.png") | {"config.json": b"{// mine\n}"},
    "dicom-twins": FLAT | {"a.csv": TABLE} | dict.fromkeys(images("dicom/p{at}.dcm"), b""),
    "labels-called-id": FLAT | {"a.csv": rows("Image,Id,split", "p{at}.png,{kind},{split}")},
    "pasted-with-remarks": FLAT
    | {
        "a.csv": b"```csv\n" + rows("file,cat,dog,age,set", "p{at},{not},{n},{at},{split}") + b"```"
    },
    "classes-that-count-alike": {f"{KINDS[at]}/{at // 2}.png": PICTURES[at] for at in ALL}
    | {"a.csv": "".join(f"{at // 2}.png,{KINDS[at]},{SPLIT[at][0]}\n" for at in ALL).encode()},
    "test-folders-beside-their-classes": halves("{kind}/{at}.png", "{kind}_test/{at}.png"),
    "splits-and-classes-in-names": images("{split}_{kind}_{at}.png"),
    "test-images-named-after-classes": halves("train/{kind}/{at}.png", "test/{kind}_{at}.png"),
    "a-copy-beside-the-classes": images("{split}/{kind}/{at}.png")
    | images("train/pets/{kind}/{at}.png", TRAIN),
    "rows-numbered-like-images": images("{at}.png")
    | {
        "a.csv": b"id,image_id,label,split\n"
        + "".join(f"{7 - at},{at},{KINDS[at]},{SPLIT[at][0]}\n" for at in ALL).encode()
    },
    "only-test-images-named": halves("{kind}/p{at}.png", "{kind}/test_{at}.png"),
    "a-category-for-them-all": images("{split}/{kind}/p{at}.png")
    | {"a.csv": rows("file,category", "p{at}.png,animal")},
    "json-map": images("{split}/p{at}.png")
    | {"labels.json": json.dumps({f"p{at}.png": KINDS[at] for at in ALL}).encode()},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_image_gets_its_split_and_class(tmp_path, layout):
    converted = run(tmp_path, LAYOUTS[layout])

    assert placed(converted) == SPLIT
    assert converted.class_counts == {"train": (3, 3), "test": (1, 1)}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "eval"),
        ("Training Set", "Hold-out"),
        ("TRAIN", "testdata"),
        ("train2017", "val2017"),
        ("trainval", "test1"),
        ("训练集", "测试集"),
        ("pets", "pets_evaluation"),
    ],
)
def test_a_split_may_be_spelled_in_any_usual_way(tmp_path, train, test):
    files = halves(train + "/{kind}/{at}.png", test + "/{kind}/{at}.png")

    assert placed(run(tmp_path, files)) == SPLIT


COMPETITION = halves("train_images/p{at}.png", "test_images/p{at}.png")
ANSWERS = {"train.csv": rows("image,age,label", "p{at}.png,{at},{kind}", TRAIN)}
WITHOUT_ANSWERS = {
    "no-table": COMPETITION | ANSWERS,
    "sample-submission": COMPETITION
    | ANSWERS
    | {"sample_submission.csv": rows("image,label", "p{at}.png,cat", TEST)},
    "predictions": COMPETITION
    | ANSWERS
    | {"predictions.csv": rows("image,label", "p{at}.png,{kind}", TEST)},
    "other-facts": COMPETITION | ANSWERS | {"test.csv": rows("image,age", "p{at}.png,{n}", TEST)},
    "empty-labels": FLAT | ANSWERS | {"test.csv": rows("image,label", "p{at}.png,", TEST)},
    "minus-one": FLAT | ANSWERS | {"test.csv": rows("image,label", "p{at}.png,-1", TEST)},
    "keras-folder": halves("train/{kind}/{at}.png", "test/unknown/{at}.png"),
    "dogs-vs-cats": halves("train/{kind}.{at}.png", "test1/{at}.png"),
    "same-names": images("train/{at}.png", TRAIN)
    | {"test/0.png": PICTURES[6], "test/1.png": PICTURES[7]}
    | {"labels.csv": rows("id,label", "{at},{kind}", TRAIN)},
}


@pytest.mark.parametrize("layout", WITHOUT_ANSWERS)
def test_test_images_without_labels_are_unlabelled_in_order_of_name(tmp_path, layout):
    converted = run(tmp_path, WITHOUT_ANSWERS[layout])

    assert {at: it[1] for at, it in placed(converted).items()} == {
        at: KINDS[at] if at in TRAIN else None for at in ALL
    }
    numbers = {it["image"][0]: it["index"] for it in made.records(converted.folder, "unlabelled")}
    assert numbers == {6: 1, 7: 2}


@pytest.mark.parametrize(
    "names",
    [
        ["bus", "car", "test_tube", "train"],
        ["invalid", "valid"],
        ["car", "test_tube", "tube"],
        ["mask", "no_mask"],
        ["bullet_train", "car", "driving_test"],
        ["Sample001", "Sample002"],
        ["class_2", "class_10"],
        [str(at) for at in range(12)],
    ],
    ids="-".join,
)
@pytest.mark.parametrize("above", ["", "train/", "images/"])
def test_class_folders_are_numbered_as_people_count_whatever_they_are_called(
    tmp_path, names, above
):
    files = {f"{above}{names[at // 2]}/{at % 2}.png": PICTURES[at] for at in range(2 * len(names))}

    converted = run(tmp_path, files)

    assert list(converted.classes) == names
    assert [placed(converted)[at][1] for at in range(len(files))] == sorted(
        names * 2, key=names.index
    )


def test_folders_that_count_from_one_say_so_and_take_their_names(tmp_path):
    files = {f"{at // 2 + 1}/{at}.png": PICTURES[at] for at in range(4)}

    converted = run(tmp_path, files | {"cat_to_name.json": b'{"2": "aster", "1": "rose"}'})

    assert converted.classes == ("rose", "aster")
    assert "the class '1' has the label 0" in " ".join(converted.notes)


def test_what_a_table_and_the_images_do_not_share_is_reported(tmp_path):
    table = TABLE + b"gone.png,cat,train\n"

    converted = run(tmp_path, FLAT | {"images/stray.png": PICTURES[9], "labels.csv": table})

    notes = " ".join(converted.notes)
    assert placed(converted) == SPLIT and converted.skipped == ("images/stray.png",)
    assert "Labels are from column 'label' of labels.csv" in notes
    assert "is missing: 1, such as 'gone.png'" in notes and "1, such as images/stray.png" in notes


def table(header, pattern):
    return FLAT | {"a.csv": rows(header, pattern)}


TWO_COLUMNS = table("file,pet,colour,split", "p{at}.png,{kind},{n},{split}")
DISAGREEING = images("{split}/{kind}/p{at}.png") | {
    "a.csv": TABLE.replace(b"p0.png,cat", b"p0.png,dog")
}
REFUSED = {
    "two-columns": (TWO_COLUMNS, "columns 'pet', 'colour' could be the label"),
    "disagreeing": (DISAGREEING, "label 'dog' to an image in the class folder 'cat'"),
    "table-or-folders": (
        halves("ann/p{at}.png", "bob/p{at}.png") | {"a.csv": rows("id,pet", "p{at},{kind}")},
        "could be its column 'pet', or the folder names",
    ),
    "two-folds": (
        images("{kind}/p{at}.png")
        | {
            "train1.txt": rows("", "p{at}.png", TRAIN),
            "test2.txt": rows("", "p{at}.png", range(2)),
        },
        "list 2 images as both train and test",
    ),
    "spreadsheet-error": (
        FLAT | {"a.csv": rows("id,y", "p{at},{n}").replace(b"p2,0", b"p2,#REF!")},
        "Row 4 has the label '#REF!'",
    ),
    "boxes": (
        FLAT
        | {"metadata.jsonl": rows("", '{{"file_name": "p{at}.png", "objects": {{"n": {n}}}}}')},
        "no column of classes",
    ),
    "captions": (table("file,text", "p{at}.png,a {kind} {at}"), "'text' are captions"),
    "measurements": (table("file,label", "p{at}.png,{at}.5"), "not a whole number"),
    "lists-of-labels": (table("file,label", "p{at}.png,{kind}|pet"), "only one label"),
    "several-marks": (table("file,pet,dog", "p{at}.png,1,{n}"), "Row 3 marks pet, dog"),
    "several-rows": (FLAT | {"a.csv": TABLE + b"p0.png,dog,train\n"}, "Rows 2 and 10 give p0.png"),
    "numbered-splits": (
        table("file,label,split", "p{at}.png,{kind},{n}"),
        "unknown values: '0', '1'",
    ),
    "other-names": (table("key,label", "x{at},{kind}"), "a.csv.* No row has both the name"),
    "namesakes": (
        images("part1/{at}.png")
        | images("part2/{at}.png")
        | {"a.csv": rows("id,y", "{at},{kind}")},
        "any of part1/0.png, part2/0.png",
    ),
    "yolo": (
        FLAT | dict.fromkeys(images("labels/p{at}.txt"), b"0 .5 .5 .1 .1"),
        "one file per image, such as labels/p0.txt",
    ),
    "masks": (FLAT | images("masks/p{at}_mask.png"), "such as masks/p0_mask.png"),
    "coco": (FLAT | {"coco.json": b'{"images": [{}], "annotations": [{}]}'}, "coco.json"),
    "excel": (FLAT | {"labels.xlsx": made.zipped({"xl/workbook.xml": b""})}, "in .xlsx files"),
    "splits-in-matlab": (images("{kind}/{at}.png") | {"setid.mat": b"MATLAB"}, "assign the splits"),
    "test-list-in-matlab": (
        images("{kind}/{at}.png") | {"test_list.mat": b"M"},
        "assign the splits",
    ),
    "webdataset": (FLAT | dict.fromkeys(images("images/p{at}.cls"), b"1"), "images/p0.cls"),
    "two-columns-of-ids": (
        images("{at}.png")
        | {"a.csv": "".join(f"{7 - at},{at},{KINDS[at]}\n" for at in ALL).encode()},
        "column 1 and column 2 could name the images",
    ),
    "unknown-splits": (
        halves("a/{kind}/{at}.png", "b/{kind}/{at}.png"),
        "a, b each contain .* cat, dog",
    ),
    "only-test": (images("test/{kind}/{at}.png"), "never trained on"),
    "no-classes": (images("{split}/{at}.png"), "no classes"),
    "new-class": (halves("train/{kind}/{at}.png", "test/hen/{at}.png"), "'hen', has no training"),
    "heic": (images("{kind}/{at}.png") | {"hen/1.HEIC": b""}, "hen/1.HEIC, are in an unsupported"),
}


@pytest.mark.parametrize("layout", REFUSED)
def test_what_is_ambiguous_or_unsupported_is_refused_with_its_cause(tmp_path, layout):
    files, cause = REFUSED[layout]

    with pytest.raises(BadInput, match=cause) as caught:
        run(tmp_path, files)

    assert "fresh copy" not in caught.value.remedy


@pytest.mark.parametrize(
    ("files", "column", "first"),
    [
        (TWO_COLUMNS, "Pet", "cat"),
        (TWO_COLUMNS, "2", "cat"),
        (DISAGREEING, "none", "cat"),
        (DISAGREEING, "label", "dog"),
    ],
    ids=["name", "number", "folders", "table"],
)
def test_the_label_column_settles_a_doubt(tmp_path, files, column, first):
    assert placed(run(tmp_path, files, label_column=column)) == {**SPLIT, 0: ("train", first)}
