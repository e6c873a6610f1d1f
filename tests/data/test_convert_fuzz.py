"""Damages sound sources at random. FUZZ_ROUNDS makes the run longer, and FUZZ_SEED another."""

import gzip
import io
import os
import random
import shutil

import numpy as np
import pytest

from data import made
from tpuctl.data.convert.convert import convert
from tpuctl.data.sources.files import File
from tpuctl.data.sources.images import jpeg, transcode
from tpuctl.errors import BadInput

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "25"))
SEED = os.environ.get("FUZZ_SEED", "0")

IMAGES, LABELS = made.examples(8, (4, 4))
CIFAR = made.examples(2, (32, 32, 3))[0], np.zeros(2, np.uint8)
IDX = {"images": made.idx(IMAGES), "labels": made.idx(LABELS)}
PIECES = (b"\xff\xff\xff\x7f", b"\0", b"\n", b'"', b",", b";", b"-", b"e999", b"nan", b"9" * 30)


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


SOURCES = {
    "idx": IDX,
    "gzip": {name: gzip.compress(content, mtime=0) for name, content in IDX.items()},
    "cifar": {"data_batch_1.bin": made.cifar_binary(*CIFAR)},
    "pickle": {"data_batch_1": made.cifar_python_2(*CIFAR)},
    "csv": {"a.csv": made.table(IMAGES, LABELS).encode()},
    "bare-csv": {"a.csv": made.table(IMAGES, LABELS, header=False, separator=";").encode()},
    "npy": {"x.npy": npy(IMAGES / 255), "y.npy": npy(LABELS)},
    "zip": {"a.zip": made.zipped(IDX)},
    "tar": {"a.tar": made.tar(IDX, compress=False)},
    "text": {"a.txt": "déjà vu\r\n".encode() * 9, "b.txt": "encore ✓\n".encode("utf-16")},
    "label-table": {
        **{f"{at}.png": made.picture(IMAGES[0]) for at in range(4)},
        "labels.csv": b'id,label,split\n0,a,train\n1,"b",train\n2,a,test\n3,b,test\n',
        "more.json": b'[{"file": "0.png", "label": "a"}, {"file": "1.png", "label": "b"}]',
    },
    "packed-csv": {"a.csv": b"face,pixels,use\n" + (b"sad," + b"10 " * 16 + b",train\n") * 4},
    "images": {f"a/{it}.jpg": made.picture(IMAGES[0], it) for it in ("JPEG", "PNG", "GIF", "BMP")},
}


def damage(content, chance):
    for _ in range(chance.randint(1, 3)):
        # Headers, where parsers decide the most, are at the ends.
        at = chance.choice([chance.randint(0, len(content)), chance.randint(-60, 160)])
        piece = chance.choice([chance.randbytes(1), chance.choice(PIECES)])
        rest = chance.choice([content[at:][len(piece) :]] * 4 + [content[at:]])
        content = chance.choice([content[:at] + piece + rest] * 5 + [content[:at]])
    return content


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", SOURCES)
def test_a_damaged_source_is_converted_whole_or_refused_by_name(tmp_path, kind):
    refused = 0
    for turn in range(ROUNDS):
        chance, files = random.Random(f"{SEED} {kind} {turn}"), SOURCES[kind]
        name, out = chance.choice(sorted(files)), tmp_path / "out"
        source = made.write(tmp_path / "source", {**files, name: damage(files[name], chance)})
        try:
            counts = convert(source, out, workers=1).counts
        except BadInput as error:
            refused += 1
            assert str(source) in error.problem and error.cause and error.remedy
        else:
            assert counts == {split: len(made.records(out, split)) for split in counts}
            shutil.rmtree(out)
        assert list(tmp_path.iterdir()) == [source]
    assert refused


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"restart_marker_rows": 1},
        {"optimize": True, "subsampling": 0},
        {"progressive": True},
        {"progressive": True, "restart_marker_rows": 1},
    ],
    ids=str,
)
def test_skipping_a_jpegs_scan_passes_only_what_decoding_it_would(tmp_path, monkeypatch, options):
    converter = transcode.Converter({})

    def passes():
        try:
            return converter.encoded(File(tmp_path, "a.jpg"))
        except BadInput:
            return None

    chance, verdicts = random.Random(SEED), set()
    whole = made.picture(made.examples(1, (40, 56, 3))[0][0], "JPEG", **options)
    assert len(jpeg.without_intact_scans(whole)) < len(whole) / 2
    for _ in range(10 * ROUNDS):
        at, noise = chance.randrange(len(whole)), chance.randbytes(chance.randint(0, 4))
        damage = chance.choice([b"", b"\xff"]) + noise
        end = at + chance.choice([0, len(damage), chance.randrange(len(whole))])
        (tmp_path / "a.jpg").write_bytes(whole[:at] + damage + whole[end:])

        quickly = passes()

        with monkeypatch.context() as patch:
            patch.setattr(jpeg, "without_intact_scans", lambda content: content)
            assert quickly == passes()
        verdicts.add(bool(quickly))
    assert verdicts == {True, False}
