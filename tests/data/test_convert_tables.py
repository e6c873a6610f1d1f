"""Tables and arrays of pixels, with labels, splits and colours as people keep them."""

import numpy as np
import pytest

from data import made
from tpuctl.data.convert.convert import convert
from tpuctl.errors import BadInput

IMAGES, LABELS = made.examples(20)
CSV = made.table(IMAGES, LABELS).encode()
NAMES = ["bag", "boot", "coat", "y"]
WORDS = np.array(NAMES)[LABELS]
PIXELS = ",".join(f"p{at}" for at in range(36))
RAMP = np.add.outer(np.arange(6), 2 * np.arange(6))
COLOUR = np.array([np.dstack([RAMP + at, 200 - RAMP, RAMP + 90]) for at in range(20)], np.uint8)


def run(folder, files, **options):
    files = {"a.csv": files.encode()} if isinstance(files, str) else files
    return convert(made.write(folder / "source", files), folder / "out", **options)


def lines(header, *columns):
    rows = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
    return "".join(f"{row}\n" for row in [header] * bool(header) + rows)


def joined(images, separator=","):
    return [separator.join(map(str, image.ravel().tolist())) for image in images]


def everything(converted):
    return made.labelled(converted.folder, "train", "test")


NAMED = {
    "words": made.table(IMAGES, WORDS),
    "any-header": made.table(IMAGES, WORDS, last=True).replace("label", "garment"),
    "no-header": made.table(IMAGES[::-1], WORDS[::-1], header=False),
    "another-case": made.table(IMAGES, WORDS).replace("boot", '" Boot"', 1),
    "one-cell": lines("id,kind,pixels", range(20), WORDS, joined(IMAGES, " ")),
    "a-list": lines("image,label", [f'"[{it}]"' for it in joined(IMAGES, ", ")], WORDS),
    "fractions": made.table(IMAGES / 255, WORDS),
    "labels-beside": {
        "X_train.csv": made.table(IMAGES).encode(),
        "y_train.csv": lines("label", WORDS).encode(),
    },
    "labels-in-another-order": {
        "x.csv": lines("id," + PIXELS, range(20), joined(IMAGES)).encode(),
        "y.csv": lines("label,id", WORDS[::-1], range(19, -1, -1)).encode(),
    },
    "labels-from-pandas": {
        "x.csv": lines(PIXELS.replace("p", ""), joined(IMAGES)).encode(),
        "y.csv": lines("0", WORDS).encode(),
    },
    "labels-for-each-part": {
        "x_1.csv": lines(PIXELS, joined(IMAGES[:10])).encode(),
        "x_2.csv": lines(PIXELS, joined(IMAGES[10:])).encode(),
        "y_1.csv": lines("label", WORDS[:10]).encode(),
        "y_2.csv": lines("label", WORDS[10:]).encode(),
        "y_1_pred.csv": lines("label", WORDS[10:]).encode(),
    },
    "names-beside": {"a.csv": CSV, "classes.txt": "\r\n".join(NAMES).encode("utf-16")},
    "numbered-names": {"a.csv": CSV, "labels.csv": lines("id,name", range(4), NAMES).encode()},
    "names-in-npz": {"a.npz": made.npz(x=IMAGES, y=LABELS, class_names=np.array(NAMES))},
    "an-npz-each": {"images.npz": made.npz(arr_0=IMAGES), "labels.npz": made.npz(arr_0=WORDS)},
}


@pytest.mark.parametrize("form", NAMED)
def test_classes_may_have_names(tmp_path, form):
    converted = run(tmp_path, NAMED[form])

    assert list(converted.classes) == NAMES
    assert everything(converted) == made.pairs(IMAGES, LABELS)


@pytest.mark.parametrize("names", ["x_1 x_2 y_1", "x y_1 y_2"])
def test_files_of_labels_that_do_not_pair_up_are_refused(tmp_path, names):
    tables = {"x": lines(PIXELS, joined(IMAGES)), "y": lines("label", LABELS)}

    with pytest.raises(BadInput, match="Name each pair of files alike"):
        run(tmp_path, {f"{it}.csv": tables[it[0]].encode() for it in names.split()})


def test_an_array_of_names_fits_labels_that_count_from_one(tmp_path):
    arrays = made.npz(x=IMAGES, y=LABELS + 1, class_names=np.array(NAMES))

    assert run(tmp_path, {"a.npz": arrays}).classes == ("0", *NAMES)


def test_labels_for_other_ids_are_refused(tmp_path):
    files = {
        "x.csv": lines("id," + PIXELS, range(20), joined(IMAGES)).encode(),
        "y.csv": lines("id,label", range(1, 21), LABELS).encode(),
    }

    with pytest.raises(BadInput, match="ids do not match those of x"):
        run(tmp_path, files)


def test_a_list_of_names_that_does_not_fit_shifts_none(tmp_path):
    converted = run(tmp_path, {"a.csv": CSV, "classes.txt": b"My classes\nbag\nboot\ncoat\ny\n"})

    assert converted.classes == ("0", "1", "2", "3")
    assert "classes.txt was not used" in " ".join(converted.notes)


BGR = "label," + ",".join(f"{colour}{at}" for at in range(36) for colour in "bgr")
COLOURED = {
    "by-pixel": made.table(COLOUR, LABELS),
    "by-plane": made.table(made.planes(COLOUR), LABELS),
    "by-name": lines(BGR, LABELS, joined(COLOUR[..., ::-1])),
    "npz-by-plane": {"a.npz": made.npz(x=made.planes(COLOUR), y=LABELS)},
}


@pytest.mark.parametrize("form", COLOURED)
def test_colours_may_come_in_either_order(tmp_path, form):
    converted = run(tmp_path, COLOURED[form])

    assert converted.features["image"].shape == (6, 6, 3)
    assert everything(converted) == made.pairs(COLOUR, LABELS)


def test_images_that_are_not_square_need_their_shape(tmp_path):
    images = COLOUR[:, :5]
    table = made.table(made.planes(images), LABELS)

    with pytest.raises(BadInput, match=r"(?s)90 values.*--shape"):
        run(tmp_path, table)

    assert everything(run(tmp_path, table, shape="3x5x6")) == made.pairs(images, LABELS)


FIRST, LAST = (IMAGES[:12], LABELS[:12]), (IMAGES[12:], LABELS[12:])
TRAIN, TEST = (made.table(*half).encode() for half in (FIRST, LAST))
USAGE = ["Training"] * 12 + ["PublicTest", "PrivateTest"] * 4
SPLIT = {
    "column": lines("emotion,pixels,Usage", LABELS, joined(IMAGES, " "), USAGE),
    "column-first": lines("set," + CSV.decode().split()[0], USAGE, LABELS, joined(IMAGES)),
    "eval": {"data.csv": TRAIN, "eval.csv": TEST},
    "unnamed-file": {"train.csv": TRAIN, "test.csv": TEST, "all.csv": CSV},
    "copies": {"train.csv": TRAIN, "train/train.csv": TRAIN, "test.csv": TEST},
    "archives": {
        "train.npz": made.npz(x=FIRST[0], y=FIRST[1]),
        "test.npz": made.npz(x=LAST[0], y=LAST[1]),
    },
}


@pytest.mark.parametrize("form", SPLIT)
def test_the_test_split_is_never_trained_on(tmp_path, form):
    folder = run(tmp_path, SPLIT[form]).folder

    assert made.labelled(folder, "train") == made.pairs(*FIRST)
    assert made.labelled(folder, "test") == made.pairs(*LAST)


REFUSED = {
    "only-test": ({"test.csv": TEST, "val.csv": TRAIN}, "never trained on"),
    "two-labels": (lines("kind,size,pixels", WORDS, LABELS, joined(IMAGES, " ")), "'kind', 'size'"),
    "two-sets": (
        {f"{name}-{split}.csv": CSV for name in "ab" for split in ("train", "test")},
        "several datasets",
    ),
    "facts": (lines("label" + ",age" * 36, LABELS, joined(IMAGES)), "not named like pixels"),
    "split-array": (
        {"a.npz": made.npz(x=IMAGES, y=LABELS, split=np.array(USAGE))},
        "assign the splits",
    ),
    "no-label": (CSV.decode() + ",0" * 36, "Row 22 has no label"),
    "slip": (CSV.decode() + "O" + ",0" * 36, "Row 22 has the label 'O'"),
    "normalised": (made.table(IMAGES / 127 - 1, LABELS), "before normalizing"),
    "multi-label": ({"a.npz": made.npz(x=IMAGES, y=np.ones((20, 3)))}, "only one label"),
    "faint": ({"a.npz": made.npz(x=IMAGES / 100, y=LABELS)}, "their scale is unclear"),
    "alpha": (
        {"a.npz": made.npz(x=np.zeros((20, 6, 6, 4)), y=LABELS)},
        "not that of grayscale or RGB",
    ),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_sound_file_is_refused_for_its_cause_and_not_as_damaged(tmp_path, form):
    files, cause = REFUSED[form]

    with pytest.raises(BadInput, match=cause) as caught:
        run(tmp_path, files)

    assert "fresh copy" not in caught.value.remedy
