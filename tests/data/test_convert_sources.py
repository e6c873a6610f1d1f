"""Each kind of source, clean, as people save it, and damaged."""

import gzip
import pickle
import re
import struct

import numpy as np
import pytest

from data import made
from tpuctl.data.convert.convert import convert
from tpuctl.errors import BadInput

IMAGES, LABELS = made.examples(40)
CIFAR = made.examples(8, (32, 32, 3))
IDX = {"images": made.idx(IMAGES), "labels": made.idx(LABELS)}
CSV = made.table(IMAGES, LABELS)
HEADER, *ROWS = CSV.splitlines(keepends=True)
PROSE = "Où est le café? “Là-bas”, dit-elle.\n\n" * 100


def run(folder, files, **options):
    if isinstance(files, str):
        files = {"train.csv": files.encode()}
    return convert(made.write(folder / "source", files), folder / "out", **options)


SAME_IMAGES = {
    "gzipped-idx": {name: gzip.compress(content) for name, content in IDX.items()},
    "zipped-idx": {"a.zip": made.zipped({**IDX, "__MACOSX/._images": b"\0\5"})},
    "idx-twice": {**IDX, "copy/images": IDX["images"]},
    "npz": {"a.npz": made.npz(x=IMAGES, y=LABELS)},
    "npz-floats-one-hot": {"a": made.npz(images=IMAGES / 255, labels=np.eye(4)[LABELS])},
    "npz-flat-named": {"a": made.npz(x=IMAGES.reshape(40, -1), y=LABELS.astype(str))},
    "npz-fortran": {"a": made.npz(arr_0=np.asfortranarray(IMAGES), arr_1=LABELS[:, None])},
    "npz-in-zip": {"a.zip": made.zipped({"a.npz": made.npz(x=IMAGES[:, None], y=LABELS)})},
    "csv": CSV,
    "gzipped-csv": {"a.csv.gz": gzip.compress(CSV.encode())},
    "utf-16-tabs": {"a.txt": CSV.replace(",", "\t").encode("utf-16")},
    "excel": "\ufeffsep=;\r\n" + CSV.replace(",", ";").replace("\n", ";;\r\n"),
    "title-blanks": "My digits, 2024,,,\n\n" + CSV.replace("\n", "\n,,,\n\n"),
    "quoted": re.sub(r"\w+", r'"\g<0>"', CSV),
    "decimal-commas": HEADER.replace(",", ";")
    + re.sub(r"\d+", r"\g<0>,0", "".join(ROWS).replace(",", ";")),
    "row-names": "," + HEADER + "".join(f"{at + 900},{row}" for at, row in enumerate(ROWS)),
    "numbered-header": ",".join(map(str, range(37))) + "\n" + "".join(ROWS),
    "columns-reversed": "\n".join(",".join(row.split(",")[::-1]) for row in CSV.splitlines()),
    "extra-column": CSV.replace("\n", ",comment\n"),
    "label-last": made.table(IMAGES, LABELS, last=True),
    "no-header": made.table(IMAGES, LABELS, header=False),
    "no-header-label-last": made.table(IMAGES, LABELS, header=False, last=True, separator=" "),
}


@pytest.mark.parametrize("form", SAME_IMAGES)
def test_the_same_images_give_the_same_bytes_however_they_were_saved(tmp_path, form):
    clean, saved = run(tmp_path / "clean", IDX), run(tmp_path / "saved", SAME_IMAGES[form])

    assert made.content(saved.folder) == made.content(clean.folder)


def test_kaggles_test_file_is_unlabelled_and_numbered_from_one(tmp_path):
    files = {
        "train.csv": CSV.encode(),
        "test.csv": made.table(IMAGES[:5]).encode(),
        "sample_submission.csv": b"ImageId,Label\n1,0\n",
    }

    converted = run(tmp_path, files)

    assert converted.counts == {"train": 36, "test": 4, "unlabelled": 5}
    assert converted.skipped == ("sample_submission.csv",)
    rows = {it.pop("index"): it for it in made.records(converted.folder, "unlabelled")}
    assert rows == {at + 1: {"image": IMAGES[at].tobytes()} for at in range(5)}


def test_a_label_column_that_could_be_either_is_asked_for(tmp_path):
    images = IMAGES % 4
    table = made.table(images, LABELS, header=False)

    with pytest.raises(BadInput, match="--label-column"):
        run(tmp_path, table)

    folder = run(tmp_path, table, label_column="first").folder
    assert made.labelled(folder, "train", "test") == made.pairs(images, LABELS)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        made.cifar_binary,
        made.cifar_python_2,
        made.cifar_pickle,
        lambda *batch: made.cifar_pickle(*batch, protocol=5),
    ],
)
def test_cifar_batches_become_rows_of_rgb_pixels(tmp_path, form, packed):
    test = made.examples(3, (32, 32, 3), seed=1)
    files = {"c/first": form(*CIFAR), "c/test_batch": form(*test), "c/readme.html": b"<p>"}

    converted = run(tmp_path, {"c.tgz": made.tar(files)} if packed else files)

    assert made.labelled(converted.folder, "train") == made.pairs(*CIFAR)
    assert made.labelled(converted.folder, "test") == made.pairs(*test)
    assert (converted.classes[3], converted.skipped) == ("cat", ("c/readme.html",))


def test_a_pickle_cannot_run_anything(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(BadInput, match="would run"):
        run(tmp_path, {"data_batch_1": pickle.dumps({b"data": Trap()})})
    with pytest.raises(BadInput, match="contains pickled objects"):
        run(tmp_path / "npz", {"a.npz": made.npz(x=IMAGES, y=np.array([Trap()] * 40))})

    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_is_the_same_in_any_encoding(tmp_path, encoding, ending):
    converted = run(tmp_path, {"a.txt": PROSE.replace("\n", ending).encode(encoding)})

    assert made.text(converted.folder, "train") + made.text(converted.folder, "test") == PROSE


@pytest.mark.parametrize("held", ["wiki.test.txt", "valid/a.txt"])
def test_text_that_comes_in_splits_keeps_them(tmp_path, held):
    files = {"train.txt": PROSE.encode(), held: b"Held out, all of it.", "z.txt": b"More."}

    converted = run(tmp_path, files)

    assert made.text(converted.folder, "train") == PROSE
    assert made.text(converted.folder, "test") == "Held out, all of it."
    assert converted.skipped == ("z.txt",)


def test_a_title_with_the_word_test_is_no_split(tmp_path):
    converted = run(tmp_path, {"The test of love.txt": b"a" * 59, "Other.txt": b"b" * 40})

    assert made.text(converted.folder, "test") == "a" * 10


def test_a_folder_of_text_is_joined_in_order_without_its_paperwork(tmp_path):
    files = {"b.txt": b"second part\n", "a": b"first part", "README": b"no", ".DS_Store": b"\0"}

    converted = run(tmp_path, files)

    assert made.text(converted.folder, "train") == "first part\nsecond par"
    assert converted.skipped == (".DS_Store", "README")


TAR = made.tar(IDX, compress=False)
DAMAGED = {
    "idx-cut": ({**IDX, "images": IDX["images"][:100]}, "images.* byte 100, in item 3 of 40"),
    "idx-long": ({**IDX, "labels": IDX["labels"] + b"\0"}, "labels.* at byte 48"),
    "idx-header": ({**IDX, "images": IDX["images"][:10]}, "header, at byte 10"),
    "idx-count": ({**IDX, "labels": made.idx(LABELS[:3])}, "3 labels, but images has 40"),
    "idx-alone": ({"images": IDX["images"]}, "train labels are missing"),
    "idx-huge": ({**IDX, "images": struct.pack(">4I", 0x803, 40, 2**31, 9)}, "pixels a side"),
    "gzip-cut": (
        {**IDX, "images": gzip.compress(IDX["images"])[:-9]},
        "images.*damaged before byte",
    ),
    "csv-cut": (CSV[:-30], r"train.csv.* Row 41 has \d+ columns, not 37"),
    "csv-word": (CSV + "\n1,x" + ",0" * 35, "Row 43, column 2 has 'x'"),
    "csv-range": (CSV + "1,256" + ",0" * 35, "Row 42, column 2 has '256'"),
    "csv-classes": (CSV + "30000" + ",0" * 36, "from 0 to 29,999"),
    "csv-short-first-row": ("1,0,0,0,0,0\n" + "".join(ROWS), "Row 1 has 6 columns, not 37"),
    "csv-no-rows": (HEADER, "no rows"),
    "csv-of-other-things": ("name,age\nAda,36\n", "its rows are not pixels"),
    "cifar-cut": ({"data_batch_1.bin": made.cifar_binary(*CIFAR)[:4000]}, "4,000, inside image 2"),
    "cifar-label": ({"data_batch_1.bin": b"\x0b" * 3073}, "Image 1 has the label 11"),
    "pickle-cut": ({"data_batch_1": made.cifar_pickle(*CIFAR)[:900]}, "near byte 900"),
    "pickle-slot": ({"data_batch_1": b"\x80\x02Nr\xff\xff\xff\x7f."}, "not laid out like"),
    "npz-range": ({"a.npz": made.npz(x=IMAGES - 0.5e3, y=LABELS)}, r"a\.npz/x\.npy.* Image 1 "),
    "npz-label": ({"a.npz": made.npz(x=IMAGES, y=LABELS / 2)}, "Label 2 is not"),
    "zip-cut": ({"a.zip": made.zipped(IDX)[:-30]}, r"a\.zip.* truncated or damaged"),
    "zip-escape": ({"a.zip": made.zipped({"../../../x": b"x"})}, "not a path inside the archive"),
    "tar-cut-between-files": ({"a.tar": TAR[:2048]}, "truncated at byte 2,048"),
    "tar-header": ({"a.tar": TAR[:2048] + b"?" + TAR[2049:]}, "header at byte 2,048"),
    "utf-8": ({"a.txt": PROSE.encode() * 20 + b"\xff"}, "read as utf-8, but byte 88,000"),
    "zero-byte": ({"a.txt": PROSE.encode() + b"\0"}, "Line 201 has a NUL byte"),
    "empty": ({"a.txt": b""}, "0 characters"),
    "unknown": ({"a.bin": bytes(range(256))}, "No data in a supported format"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damage_is_located_and_nothing_is_written(tmp_path, damage):
    files, message = DAMAGED[damage]

    with pytest.raises(BadInput, match=message):
        run(tmp_path, files)

    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_an_archive_that_would_fill_the_disk_is_refused_unopened(tmp_path):
    bomb = bytearray(made.zipped({"a.txt": b"a" * 99}))
    struct.pack_into("<I", bomb, bomb.index(b"PK\x01\x02") + 24, 4_000_000_000)

    with pytest.raises(BadInput, match="4,000,000,000 bytes unpacked"):
        run(tmp_path, {"a.zip": bomb})
