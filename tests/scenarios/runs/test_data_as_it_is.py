"""`--data` with files that are no data set."""

import pytest

from support import tfrecords
from support.stage import UP_SMALL
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.runs.store import RunStore
from tpuctl.runs.staging.models import is_model
from tpuctl.runs.staging.source import location_of

UP = f"{UP_SMALL} --tpu-only"
BINARY = bytes(range(256)) * 3
FOLDERS = {
    "model": {
        "config.json": b"{}",
        "model-00001-of-00001.safetensors": BINARY,
        "merges.txt": b"t h\nth e\n" * 5000,
        ".hydra/config.yaml": b"a: 1",
        "empty": b"",
    },
    "tokens": {"train.bin": BINARY, "val.bin": BINARY},
    "another tool's records": {
        "1.0.0/a-train.tfrecord-00000-of-00001": tfrecords.frame(tfrecords.encode({"x": 1})),
        "1.0.0/dataset_info.json": b"{}",
    },
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("kind", FOLDERS)
def test_it_arrives_whole_but_for_credentials_and_history(tpuctl, kind):
    write(tpuctl.folder / "mine", FOLDERS[kind] | {".netrc": b"machine a", ".git/HEAD": b"main"})
    tpuctl.ok(UP)

    said = tpuctl.ok("run --data ./mine -- train").err

    book = RunStore(tpuctl.storage().store(Location(tpuctl.buckets[0]["name"])))
    data = tpuctl.storage().store(location_of(book.request(1).data_url))
    assert {entry.path: data.read(entry.path).data for entry in data.entries("")} == FOLDERS[kind]
    assert "unconverted: ./mine" in said and "credentials: .netrc" in said


def test_a_bundled_job_is_refused_what_it_cannot_read_before_anything_bills(tpuctl):
    write(tpuctl.folder / "mine", FOLDERS["tokens"])

    with tpuctl.unchanged():
        assert tpuctl(UP.replace("up", "launch -d mnist --data ./mine", 1)).code == 2


def test_a_refusal_that_needs_an_option_of_convert_says_how_to_go_on(tpuctl):
    write(tpuctl.folder / "mine", {"a.txt": "A café by the rivière.\n".encode() + b"\xe9"})

    with tpuctl.unchanged():
        said = tpuctl(UP.replace("up", "launch -d mnist --data ./mine", 1)).err

    assert "--encoding" in said and "--data OUT" in " ".join(said.split())


@pytest.mark.parametrize(
    ("names", "verdict"),
    [
        (["pytorch_model.bin", "vocab.txt", "figure.png"], True),
        (["100/params/_METADATA", "100/params/d/ab12"], True),
        (["bert.ckpt.data-00000-of-00001", "eval.tf_record"], True),
        (["tokenizer.model"], True),
        (["config.json", "weights.npz"], True),
        (["mnist.npz"], False),
        (["data_batch_1.bin", "batches.meta.txt"], False),
        (["best.pt", *(f"cats/{n}.jpg" for n in range(30))], False),
    ],
)
def test_a_model_is_known_by_its_files(names, verdict):
    assert is_model(names) is verdict
