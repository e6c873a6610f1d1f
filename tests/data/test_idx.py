import gzip
import struct

import pytest

from tpuctl.data import idx
from tpuctl.errors import BadInput

IMAGES = struct.pack(">4I", 0x803, 2, 2, 3) + bytes(range(12))


@pytest.mark.parametrize("content", [IMAGES, gzip.compress(IMAGES)], ids=["plain", "gzipped"])
def test_compression_is_told_by_content(tmp_path, content):
    (tmp_path / "images").write_bytes(content)

    images = idx.read(tmp_path / "images")

    assert images.shape == (2, 2, 3)
    assert images.item(1) == bytes(range(6, 12))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "does not start like an IDX file"),
        (b"<html>Not found</html>", "does not start like an IDX file"),
        (IMAGES[:10], "ends inside its header"),
        (IMAGES[:-1], "promises 12 values, but it has 11"),
        (IMAGES + b"\0", "promises 12 values, but it has 13"),
        (gzip.compress(IMAGES, mtime=0)[:-9], "compressed data is damaged"),
    ],
    ids=["empty", "html", "short-header", "truncated", "too-long", "truncated-gzip"],
)
def test_a_damaged_file_is_named_with_what_is_wrong(tmp_path, content, cause):
    (tmp_path / "images").write_bytes(content)

    with pytest.raises(BadInput, match=cause) as caught:
        idx.read(tmp_path / "images")

    assert str(tmp_path / "images") in caught.value.problem


def test_images_and_labels_must_be_as_many(tmp_path):
    (tmp_path / "images").write_bytes(IMAGES)
    (tmp_path / "labels").write_bytes(struct.pack(">2I", 0x801, 3) + bytes(3))

    with pytest.raises(BadInput, match="one label for each of 2 images"):
        idx.read_labelled_images(tmp_path / "images", tmp_path / "labels")
