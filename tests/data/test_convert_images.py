import io
import json
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from data import made
from support import bundled
from tpuctl.data.convert.convert import convert
from tpuctl.errors import BadInput

IMAGES, LABELS = made.examples(12, (5, 7, 3))
GREY = np.add.outer(np.arange(100), np.arange(120)).astype(np.uint8)
PHOTO = Image.fromarray(np.dstack([GREY, GREY // 2, 255 - GREY]))
JPEG = made.picture(PHOTO, "JPEG")

READ_WITH_TENSORFLOW = """
import glob, json, sys
import tensorflow as tf

def values(folder, key):
    records = tf.data.TFRecordDataset(sorted(glob.glob(folder + "/train-*")))
    features = {key: tf.io.FixedLenFeature([], tf.string)}
    return [tf.io.parse_single_example(record, features)[key] for record in records]

raw, encoded, text = sys.argv[1:]
print(json.dumps([
    [tf.io.decode_raw(it, tf.uint8).numpy().tobytes().hex() for it in values(raw, "image")],
    [tf.io.decode_image(it, 3).numpy().tolist() for it in values(encoded, "image/encoded")],
    [tf.strings.unicode_decode(it, "UTF-8").numpy().tolist() for it in values(text, "text")],
]))
"""


def run(folder, files, **options):
    return convert(made.write(folder / "source", files), folder / "out", **options)


def on_its_side(image, form):
    exif = Image.Exif()
    exif[0x0112] = 6
    return made.picture(image.transpose(Image.Transpose.ROTATE_90), form, exif=exif)


def photos():
    return {
        "a/plain.JPG": JPEG,
        "a/cmyk.jpg": made.picture(PHOTO.convert("CMYK"), "JPEG"),
        "a/turned.jpeg": on_its_side(PHOTO, "JPEG"),
        "a/progressive.jpg": made.picture(PHOTO, "JPEG", progressive=True),
        "b/really-a-png.JPEG": made.picture(PHOTO),
        "b/alpha.png": made.picture(PHOTO.convert("RGBA")),
        "b/no-suffix": made.picture(PHOTO, "BMP"),
        "b/new.webp": made.picture(PHOTO, "WEBP", lossless=True),
    }


def is_the_photo(pixels):
    return np.abs(np.asarray(pixels, int) - np.asarray(PHOTO)).mean() < 3


@pytest.mark.parametrize(
    "save",
    [
        lambda image: made.picture(image.convert("RGBA")),
        lambda image: made.picture(image.convert("CMYK"), "TIFF"),
        lambda image: made.picture(image, "GIF"),
        lambda image: on_its_side(image, "PNG"),
        lambda image: on_its_side(image, "TIFF"),
    ],
    ids=["rgba", "cmyk", "palette", "turned-png", "turned-tiff"],
)
def test_small_images_are_the_same_raw_pixels_however_they_were_saved(tmp_path, save):
    files = {**made.folders(IMAGES, LABELS), "0/000.png": save(Image.fromarray(IMAGES[0]))}

    converted = run(tmp_path, {**files, "0/.DS_Store": b"\0", "notes.txt": b"mine"})

    assert converted.features["image"].shape == (5, 7, 3)
    assert made.labelled(converted.folder, "train", "test") == made.pairs(IMAGES, LABELS)
    assert converted.skipped == ("0/.DS_Store", "notes.txt")


def test_grey_stays_one_channel_with_depth_scaled_and_transparency_white(tmp_path):
    files = {
        "a/deep.png": made.picture(np.full((2, 2), 0x8080, np.uint16)),
        "a/clear.png": made.picture(Image.new("LA", (2, 2))),
    }

    folder = run(tmp_path, files).folder

    assert made.labelled(folder, "train", "test") == [(b"\x80" * 4, 0), (b"\xff" * 4, 0)]


def test_photos_become_upright_jpeg_or_png_whatever_the_number_of_cores(tmp_path):
    one, many = run(tmp_path / "1", photos(), workers=1), run(tmp_path / "5", photos(), workers=5)

    stored = [it for it, _ in made.labelled(one.folder, "train", "test", key="image/encoded")]
    assert made.content(one.folder) == made.content(many.folder)
    assert len(stored) == len(photos()) and JPEG in stored
    for content in stored:
        image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
        assert image.mode == "RGB" and not image.getexif() and is_the_photo(image)


@pytest.mark.parametrize("held_out", ["test", "val", "Validation", "seg_test"])
def test_the_sources_own_held_out_split_is_the_test_split(tmp_path, held_out):
    files = made.folders(IMAGES[:8], LABELS, "set/train/")
    files |= made.folders(IMAGES[8:10], LABELS[2:], f"set/{held_out}/")

    folder = run(tmp_path, files).folder

    assert made.labelled(folder, "test") == made.pairs(IMAGES[8:10], LABELS[2:4])


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train/images/", "test/images/"),
        ("seg_train/seg_train/", "seg_test/seg_test/"),
        ("train/train/", "test/"),
    ],
)
def test_a_folder_between_a_split_and_its_classes_is_not_the_class(tmp_path, train, test):
    files = made.folders(IMAGES[:8], LABELS, train) | made.folders(IMAGES[8:9], LABELS[2:], test)

    folder = run(tmp_path, {**files, f"{train}stray.jpg": JPEG}).folder

    assert made.labelled(folder, "train") == made.pairs(IMAGES[:8], LABELS[:8])
    assert made.labelled(folder, "test") == made.pairs(IMAGES[8:9], LABELS[2:3])


def test_class_names_may_not_swap_the_names_of_the_folders(tmp_path):
    files = {f"{name}/{at}.jpg": JPEG for name in ("cat", "dog") for at in range(2)}

    with pytest.raises(BadInput, match="Label 0 is the class 'cat', and would be renamed 'dog'"):
        run(tmp_path, files, classes=["dog", "cat"])
    assert run(tmp_path, files, classes=["cat", "hound"]).classes == ("cat", "hound")


@pytest.mark.skipif(sys.platform == "darwin", reason="Its disks take only UTF-8 names.")
def test_names_that_are_not_utf8_can_be_printed(tmp_path):
    files = {f"{name}/{at}.jpg": JPEG for name in ("caf\udce9", "tea") for at in range(2)}

    converted = run(tmp_path, {**files, "r\udce9sum.txt": b"mine"})

    assert (converted.classes, converted.skipped) == ((r"caf\xe9", "tea"), (r"r\xe9sum.txt",))


def test_a_class_may_be_called_train(tmp_path):
    files = {f"{name}/{at}.jpg": JPEG for name in ("car", "train") for at in range(2)}

    assert run(tmp_path, files).classes == ("car", "train")


def test_imagenets_validation_images_are_labelled_from_its_csv(tmp_path):
    names = ("train/n01/a", "train/n02/b", "val/v1", "test/t1")
    files = {f"ILSVRC/Data/CLS-LOC/{name}.JPEG": JPEG for name in names}
    files["LOC_val_solution.csv"] = b"ImageId,PredictionString\nv1,n02 1 2 3 4\n"

    converted = run(tmp_path, files)

    assert made.labelled(converted.folder, "test", key="image/encoded") == [(JPEG, 1)]
    assert converted.counts == {"train": 2, "test": 1, "unlabelled": 1}


def png_of_size(side):
    header = b"IHDR" + struct.pack(">II5B", side, side, 8, 0, 0, 0, 0)
    sound = made.picture(GREY)
    return sound[:12] + header + struct.pack(">I", zlib.crc32(header)) + sound[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (JPEG[:-200], "truncated"),
        (b"", "0 bytes"),
        (b"<html>Not found</html>", "no known image header"),
        (made.picture(GREY)[:-14] + b"??" + made.picture(GREY)[-12:], "checksum"),
        (png_of_size(9_000), "the maximum is 64,000,000"),
        (png_of_size(100_000), "limit of 64,000,000"),
    ],
    ids=["cut", "empty", "html", "crc", "large", "bomb"],
)
def test_a_bad_image_is_named(tmp_path, content, cause):
    with pytest.raises(BadInput, match=rf"bad\.jpg.*{cause}"):
        run(tmp_path, {"a/1.jpg": JPEG, "a/2.jpg": JPEG, "b/bad.jpg": content})

    assert not (tmp_path / "out").exists()


def test_all_bad_images_are_named_at_once(tmp_path):
    with pytest.raises(BadInput) as caught:
        run(tmp_path, {"a/1.jpg": JPEG, "a/cut.jpg": JPEG[:-200], "b/1.jpg": JPEG, "b/0.png": b""})

    assert "a/cut.jpg" in str(caught.value) and "b/0.png" in str(caught.value)


def test_a_picture_under_an_empty_alpha_channel_is_kept(tmp_path):
    content = made.picture(Image.frombytes("LA", (2, 1), bytes([10, 0, 90, 0])))

    converted = run(tmp_path, {"a/1.png": content, "a/2.png": content})

    assert made.labelled(converted.folder, "train") == [(bytes([10, 90]), 0)]


FRAMES = {"save_all": True, "append_images": [Image.new("L", (2, 2), 9)]}
CHANGED = {
    "12-bit": (made.picture(np.full((2, 2), 4000, np.uint16)), 250, "0 to 4095 is now 0 to 255"),
    "float": (made.picture(np.full((2, 2), 0.2, np.float32), "TIFF"), 51, "floating-point"),
    "alpha": (made.picture(Image.new("LA", (2, 2), (0, 55))), 200, "now white"),
    "white-ink": (made.picture(Image.new("LA", (2, 2), (255, 55))), 55, "now black"),
    "pale-ink": (made.picture(Image.new("LA", (2, 2), (250, 51))), 50, "now black"),
    "frames": (made.picture(Image.new("L", (2, 2), 7), "TIFF", **FRAMES), 7, "several frames"),
    "turned": (on_its_side(Image.new("L", (2, 2), 7), "PNG"), 7, "rotated upright"),
}


@pytest.mark.parametrize("form", CHANGED)
def test_what_an_image_loses_is_said(tmp_path, form):
    content, shade, words = CHANGED[form]

    converted = run(tmp_path, {"a/1.png": content, "a/2.png": content})

    assert made.labelled(converted.folder, "train") == [(bytes([shade]) * 4, 0)]
    assert words in converted.notes[-1] and "2, such as a/1.png" in converted.notes[-1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (made.picture(np.array([[-900, 40]], np.float32), "TIFF"), "run from -900 to 40"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=["heights", "heic", "pointer"],
)
def test_a_sound_file_that_cannot_be_used_is_not_called_damaged(tmp_path, content, cause):
    with pytest.raises(BadInput, match=f"Cannot convert .*{cause}"):
        run(tmp_path, {"a/1.jpg": content, "a/2.jpg": content})


@pytest.mark.slow
def test_tensorflow_reads_raw_images_encoded_images_and_text(tmp_path):
    sources = {
        "raw": made.folders(IMAGES, LABELS),
        "encoded": {**{f"train/{name}": it for name, it in photos().items()}, "val/a/1.jpg": JPEG},
        "text": {"a.txt": "é✓𝄞 abcdef".encode("utf-16")},
    }
    folders = [run(tmp_path / name, files).folder for name, files in sources.items()]

    command = [sys.executable, "-c", READ_WITH_TENSORFLOW, *folders]
    output = subprocess.check_output(command, env=bundled.environment(tmp_path))

    raw, encoded, text = json.loads(output)
    assert raw == [record["image"].hex() for record in made.records(folders[0], "train")]
    assert [is_the_photo(pixels) for pixels in encoded] == [True] * len(photos())
    assert text == [list(map(ord, "é✓𝄞 abcde"))]
