import gzip
import json
import threading
import time

import pytest

from support import tfrecords
from support.stage import UP_SMALL
from tpuctl.api.client import Client
from tpuctl.cluster.runs import keepalive
from tpuctl.data.manifest import Feature, Manifest, Shard
from tpuctl.jobspec.bundle import members
from tpuctl.jobspec.job import bundled_names
from tpuctl.protocol.bucket.store import Location
from tpuctl.protocol.runs.store import RunStore
from tpuctl.runs.staging import files

pytestmark = pytest.mark.slow

UP = f"{UP_SMALL} --tpu-only"
LAUNCH = UP.replace("up", "launch -d", 1)
PLAY = "To be, or not to be, that is the question.\n" * 2000


def write_set(folder, label=1):
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"train-{n}.tfrecord" for n in range(3)]
    for name in names:
        tfrecords.write(folder / name, [{"label": label if name == names[0] else 0}] * 2)
    shards = tuple(Shard(name, 2) for name in names)
    Manifest("pets", {"label": Feature("int64")}, ("cat", "dog"), {"train": shards}).write(folder)


def uploads(tpuctl, place):
    names = (change.resource for change in tpuctl.changes("objects.insert"))
    return [n.rpartition("/")[2] for n in names if place in n and "unfinished" not in n]


def data_url(tpuctl):
    book = RunStore(tpuctl.storage().store(Location(tpuctl.buckets[0]["name"])))
    return book.request(max(book.numbers())).data_url


def refusing(tpuctl, word):
    """Runs a command line that is cut off when it comes to upload this file."""

    def trap(request, handle):
        if request.method == "POST" and word.encode() in request.body[:400]:
            raise KeyboardInterrupt
        return handle(request)

    def run(line):
        tpuctl.traps["user"] = trap
        assert tpuctl(line).code == 130
        del tpuctl.traps["user"]

    return run


@pytest.fixture
def pets(tpuctl):
    write_set(folder := tpuctl.folder / "pets")
    return folder


def test_pushed_data_goes_up_once_is_used_by_name_and_outlives_the_cluster(tpuctl, pets):
    tpuctl.ok(UP)
    with tpuctl.unchanged():
        assert tpuctl.ok("data push pets --dry-run --json").json["files"] == 4

    url = tpuctl.ok("data push pets --json").json["url"]
    with tpuctl.unchanged():
        assert tpuctl.ok("data push pets --json").json["skipped"] == 4
    tpuctl.ok("run --data pets -- train")

    assert uploads(tpuctl, "/data/pets/")[3:] == ["manifest.json"]
    assert data_url(tpuctl) == url
    assert tpuctl.ok("down --json").json["kept"]
    (listed,) = tpuctl.ok("data ls --json").json["bucket"]
    assert (listed["name"], listed["kind"], listed["whole"]) == ("pets", "pushed", True)
    pets.rename(pets.with_name("moved"))
    tpuctl.ok(f"{LAUNCH} --data pets -- train")
    assert data_url(tpuctl) == url


def test_an_interrupted_change_leaves_no_manifest_and_is_finished_by_a_rerun(tpuctl, pets):
    tpuctl.ok(UP)
    url = tpuctl.client().cluster().push(pets)
    write_set(pets, label=0)
    with tpuctl.unchanged():
        assert "would replace 1 file" in tpuctl("data push pets").err

    refusing(tpuctl, "manifest.json")("data push pets -y")

    assert not tpuctl.has("data/pets/manifest.json")
    assert "has not finished" in tpuctl("run --data pets -- train").err
    assert "has not finished" in tpuctl(f"data inspect {url}").err
    assert "unfinished" in tpuctl.ok("data ls").out
    assert tpuctl.ok("data push pets --json").json["files"] == 1
    found = tpuctl.ok(f"data inspect {url} --json").json
    assert found["splits"]["train"]["classes"] == {"cat": 6, "dog": 0}


def test_push_deletes_nothing_and_will_not_falsify_a_manifest(tpuctl, pets):
    tpuctl.ok(UP)
    tpuctl.ok("data push pets")
    (pets / "train-2.tfrecord").unlink()
    with tpuctl.unchanged():
        assert "missing 1 shard" in tpuctl("data push pets").err
        (pets / "manifest.json").unlink()
        assert "has 2 files missing from pets" in tpuctl("data push pets -y").err
        assert tpuctl.ok("data push pets --keep --json").json["data"] == "pushed:pets"
        (pets / "train-0.tfrecord").write_bytes(b"")
        assert "would no longer match its files" in tpuctl("data push pets --keep -y").err


def test_files_that_were_removed_locally_go_only_when_asked(tpuctl, pets):
    tpuctl.ok(UP)
    (pets / "withdrawn.txt").write_text("private")
    tpuctl.ok("data push pets")
    (pets / "withdrawn.txt").unlink()
    with tpuctl.unchanged():
        assert "--delete" in tpuctl("data push pets -y").err
        assert "withdrawn.txt" in tpuctl("run --data pets -- train").err
        assert "would delete 1 file" in tpuctl("data push pets --delete").err
        tpuctl.ok("data push pets/train-0.tfrecord pets --delete")

    assert tpuctl.ok("data push pets --delete -y --json").json["deletes"] == ["withdrawn.txt"]

    assert not tpuctl.has("data/pets/withdrawn.txt")
    tpuctl.ok("run --data pets -- train")


def test_a_name_that_could_mean_two_sets_is_refused_with_both_spellings(tpuctl, pets):
    tpuctl.ok(UP)
    url = tpuctl.client().cluster().push(pets)
    write_set(pets, label=0)
    write_set(tpuctl.folder / "mnist")

    for kind, name in (("pushed", "pets"), ("named", "mnist")):
        with tpuctl.unchanged():
            refused = tpuctl(f"run --data {name} -- train")
        assert refused.code == 2
        assert f"./{name}" in refused.err and f"{kind}:{name}" in refused.err
        tpuctl.ok(f"run --data ./{name} -- train")
        assert "/staged/local/" in data_url(tpuctl)
    tpuctl.ok("run --data pushed:pets -- train")
    assert data_url(tpuctl) == url
    tpuctl.ok("run --data named:mnist -- train")
    assert "/staged/data/mnist" in data_url(tpuctl)
    assert tpuctl("run --data pushed:mnist -- train").code == 2


@pytest.mark.parametrize(
    "foreign", ['{"audio": "a.wav"}\n{"audio": "b.wav"}\n', '{"format": "coco", "splits": []}']
)
def test_push_takes_another_tools_manifest_but_not_a_damaged_one_of_ours(tpuctl, pets, foreign):
    tpuctl.storage().create("my-data", "us-central1", {})
    manifest = pets / "manifest.json"
    manifest.write_text(manifest.read_text()[:-20])
    assert "Cannot read" in tpuctl("data push pets gs://my-data").err

    manifest.write_text(foreign)

    assert tpuctl.ok("data push pets gs://my-data --json").json["files"] == 4


def test_push_leaves_out_hidden_files_and_keys_and_says_so(tpuctl, pets):
    for name in (".env", "kaggle.json"):
        (pets / name).write_text("secret")
    tpuctl.ok(UP)

    said = tpuctl.ok("data push pets").err

    assert ": .env" in said and "credentials: kaggle.json" in said
    assert len(uploads(tpuctl, "/data/pets/")) == 4
    assert tpuctl("data push pets mnist").code == tpuctl("data push pets a/b").code == 2


def test_push_sends_linked_folders_and_the_hidden_files_of_a_format(tpuctl, pets):
    (elsewhere := tpuctl.folder / "big-disk").mkdir()
    for name in (".zarray", "0.0"):
        (elsewhere / name).write_text("{}")
    (elsewhere / "up").symlink_to(tpuctl.folder)
    (pets / "more").symlink_to(elsewhere)
    tpuctl.ok(UP)

    assert tpuctl.ok("data push pets --json").json["files"] == 6

    assert tpuctl.has("data/pets/more/.zarray") and tpuctl.has("data/pets/more/0.0")


def test_a_url_needs_no_cluster_but_is_checked_against_one(tpuctl, pets):
    tpuctl.storage().create("far-data", "europe-west4", {})
    (pets / "manifest.json").unlink()
    (pets / "big").write_bytes(gzip.compress(tfrecords.frame(b"") * 9000, compresslevel=0))

    tpuctl.ok("data push pets gs://far-data/a")
    tpuctl.ok(UP)

    assert tpuctl.ok("data inspect gs://far-data/a --json").json["records"] == 9006
    assert tpuctl.ok("data inspect gs://far-data/a/train-1.tfrecord --json").json["records"] == 2
    with tpuctl.unchanged():
        assert "--allow-egress" in tpuctl("data push pets gs://far-data/b").err
    tpuctl.ok("data push pets gs://far-data/b --allow-egress")


def test_a_raw_source_is_converted_and_staged_once_and_does_not_keep_the_bucket(tpuctl):
    (tpuctl.folder / "play.txt").write_text(PLAY)
    tpuctl.ok(UP)

    first = tpuctl.ok("run --data play.txt -- train")
    staged, url = uploads(tpuctl, "/staged/local/"), data_url(tpuctl)
    second = tpuctl.ok("run --data ./play.txt -- train")

    assert "uploading" in first.err and "converting" not in second.err
    assert staged[-1] == "manifest.json" and uploads(tpuctl, "/staged/local/") == staged
    assert "text" in tpuctl.ok(f"data inspect {url}").out
    (tpuctl.folder / "play.txt").write_text(PLAY + "The end.")
    tpuctl.ok("run --data play.txt -- train")
    assert data_url(tpuctl) != url
    tpuctl.ok("down")
    assert tpuctl.everything == []


def test_a_job_files_data_starts_from_its_folder_and_is_not_shipped_as_code(tpuctl, monkeypatch):
    write_set((job := tpuctl.folder / "job") / "shards")
    (job / "job.yaml").write_text("run: train\ndata: shards")
    monkeypatch.setattr(members, "MAX_BYTES", 100)
    tpuctl.ok(UP)

    assert tpuctl.ok("run job --dry-run --json").json["files"] == 1
    tpuctl.ok("run job")

    assert tpuctl.ok(f"data inspect {data_url(tpuctl)} --json").json["manifest"] == "pets"


def test_only_real_records_are_staged_as_they_are_and_the_rest_is_named(tpuctl, pets):
    (pets / "notes.md").write_text("Collected in May.")
    (books := tpuctl.folder / "books").mkdir()
    (books / "events.out.tfevents.1").write_bytes(tfrecords.frame(b"\x09" + bytes(8)))
    (books / "part-00000-of-00001").write_text(PLAY)
    tpuctl.ok(UP)

    assert "Files not used (1): notes.md" in tpuctl.ok("run --data pets -- train").err
    assert files.tfrecords(books) == []


def test_a_source_with_a_conversion_inside_it_is_not_mistaken_for_either(tpuctl):
    write_set(tpuctl.folder / "plays/records")
    (tpuctl.folder / "plays/play.txt").write_text(PLAY)
    tpuctl(UP)

    result = tpuctl("run -d --data ./plays -- true")

    assert result.code == 2
    assert "plays/records, or move that folder out" in " ".join(result.err.split())


def test_a_file_that_goes_up_in_pieces_arrives_whole_and_reports_on_the_way(tpuctl):
    (tpuctl.folder / "big").write_bytes(tfrecords.frame(tfrecords.encode({"x": bytes(10**6)})) * 13)
    tpuctl.storage().create("my-data", "us-central1", {})

    assert "of 13.0 MB" in tpuctl.ok("data push big gs://my-data").err
    assert tpuctl.ok("data inspect gs://my-data/big --json").json["records"] == 13


def test_kaggles_files_are_staged_and_its_key_stays_here(tpuctl):
    (tpuctl.folder / "kaggle.json").write_text(json.dumps({"username": "a", "key": "b"}))
    write_set(tpuctl.root / "home/data/kaggle/competitions/pets")
    tpuctl.ok(UP)

    tpuctl.ok("run --data kaggle:pets -- train")
    assert tpuctl.ok("run --dry-run --json -- train").json["files"] == 0

    assert "/staged/local/" in data_url(tpuctl) and not tpuctl.has("staged/code/*")
    assert tpuctl("run --data kaggle:other -- train", HOME=str(tpuctl.root)).code == 4


def test_launch_converts_before_anything_bills(tpuctl):
    (tpuctl.folder / "odd.bin").write_bytes(bytes(range(256)) * 3)
    (tpuctl.folder / "play.txt").write_text(PLAY)

    with tpuctl.unchanged():
        assert "tpuctl data push" in tpuctl(f"{LAUNCH} mnist --data odd.bin").err
        assert "Did you mean mnist?" in tpuctl(f"{LAUNCH} --data mnsit -- train").err
    tpuctl.ok(f"{LAUNCH} --data play.txt -- train")

    assert "/staged/local/" in data_url(tpuctl)


def test_slow_staging_outlasts_the_idle_limit(tpuctl, pets):
    def slowly(event):
        if event.subject == "data" and threading.current_thread() is threading.main_thread():
            tpuctl.wait(200)

    for name in ("manifest.json", "train-1.tfrecord", "train-2.tfrecord"):
        (pets / name).unlink()
    tpuctl.ok(f"{UP} --idle 5m")
    client = Client(settings=tpuctl.settings(), clock=tpuctl.clock, on_event=slowly)
    began = tpuctl.clock.time()

    run = client.cluster().run(args=["train"], data=pets)

    assert tpuctl.clock.time() - began >= 600 and run.wait().state == "succeeded"


def test_the_idle_limit_is_renewed_while_the_work_is_silent():
    calls = threading.Semaphore(0)

    with keepalive.repeating(calls.release, 0.001, time, print):
        assert all(calls.acquire(timeout=60) for _ in range(3))


def test_data_ls_names_the_sets_without_a_cluster(tpuctl):
    named = tpuctl.ok("data ls --json").json["named"]

    assert "mnist" in [each["name"] for each in named]
    assert all(each["description"] for each in named)


@pytest.mark.parametrize("job", bundled_names())
def test_each_bundled_job_shows_its_flags_without_a_framework(tpuctl, job, monkeypatch):
    blocker = "import sys\nsys.modules.update(dict.fromkeys(['tensorflow', 'keras', 'jax']))"
    (tpuctl.folder / "sitecustomize.py").write_text(blocker)
    monkeypatch.setenv("PYTHONPATH", str(tpuctl.folder))

    assert "--batch-size" in tpuctl.ok(f"jobs {job}").out
    assert job in [each["name"] for each in tpuctl.ok("jobs --json").json if each["description"]]
