"""What one host saves of a run's folders, and what the next attempt finds."""

import contextlib
import json
import os
import pickle
import sqlite3
import sys

import pytest

from tpuctl.agent.redaction import MaskedFile
from tpuctl.protocol.bucket import paths
from tpuctl.protocol.bucket.codec import encode
from tpuctl.protocol.runs.records import Verdict
from tpuctl.protocol.runs.retry import latest_checkpoint
from tpuctl.protocol.transfer.spans import BLOCK_BYTES

STARS = "*" * 17
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nFAKE\n-----END OPENSSH PRIVATE KEY-----\n"
NAMES = [
    ".metadata",
    "distill_temp2.0.pt",
    "partial_x/model.pt",
    "x.tmp",
    "a~",
    "cat\n.npy",
    "é #?*",
]
NAMES += ["/".join(["d" * 200] * 6), *["\udcff"] * (sys.platform == "linux")]


@pytest.mark.parametrize("folder", ["checkpoints", "outputs", "code", "../results"])
def test_any_name_comes_back_with_its_own_time_and_mode(gang, host, folder):
    for name in NAMES:
        host.write(f"{folder}/{name}", ascii(name))
    (host.folder / folder / "x.tmp").chmod(0o750)
    (host.folder / folder / "latest").symlink_to("partial_x")
    (host.folder / folder / "empty").mkdir()
    gang.rest()

    def about(root):
        found = ((p.relative_to(root), p.lstat()) for p in root.rglob("*"))
        return {path: (status.st_mode, status.st_mtime_ns) for path, status in found}

    before, texts = about(host.folder / folder), host.texts(folder)
    after = gang.start()

    assert len(texts) == len(NAMES) + 1 and after.texts(folder) == texts
    assert about(after.folder / folder) == before


def test_a_folder_deeper_than_any_path_is_saved(gang, host, monkeypatch):
    monkeypatch.chdir(host.space.outputs)
    for _ in range(60):
        os.mkdir("d" * 100)  # noqa: PTH102
        os.chdir("d" * 100)
    with open("model", "w") as file:  # noqa: PTH123
        file.write("deep")

    assert host.end() == ()
    assert list(gang.fetch().values()) == ["deep"]


def test_outputs_go_on_from_the_instant_of_the_checkpoint(gang, host):
    for step in range(7):
        host.append("outputs/predictions.csv", f"{step}\n")
        host.append("code/log.csv", f"{step}\n")
        host.write("checkpoints/step", str(step + 1))
        gang.rest()
    host.append("outputs/predictions.csv", "7\n")

    after = gang.start()
    after.append("outputs/predictions.csv", "7\n")
    after.end()

    assert after.texts("checkpoints") == {"step": "7"}
    assert gang.fetch()["predictions.csv"].split() == list("01234567")
    assert gang.fetch()["log.csv"].split() == list("0123456")


def test_the_working_folder_is_what_the_run_did_laid_over_the_code(gang):
    gang.code = {"train.py": "code", "state": "shipped", "stale/old.pt": "shipped"}
    host = gang.start()
    host.write("code/out/model.pt", "made")
    host.write("code/state", "changed")
    host.remove("code/stale")
    gang.rest()
    expected = {"train.py": "code", "state": "changed", "out/model.pt": "made"}

    for _ in range(2):
        host = gang.start()
        assert host.texts("code") == expected and not (host.space.code / "stale").exists()
        gang.rest()
    assert gang.fetch() == {"state": "changed", "out/model.pt": "made"}


def test_a_resumed_run_has_its_own_copy_and_the_new_code_wins(gang):
    gang.code = {"config": "old", "train.py": "old"}
    host = gang.start()
    for name in ("code/config", "code/out/model.pt", "checkpoints/c", "outputs/o"):
        host.write(name, "made")
    host.remove("code/train.py")
    host.end()
    gang.code = {"config": "new", "train.py": "new"}

    resumed = gang.resume()
    assert "files of the same name: config. " in " ".join(resumed.said)
    for name in gang.cloud.names(paths.run_files(1)):
        gang.cloud.bucket().delete(name)
    resumed.write("checkpoints/c", "trained on")
    gang.rest()

    assert gang.start().texts() == {
        **{"code/config": "new", "code/train.py": "new", "code/out/model.pt": "made"},
        **{"checkpoints/c": "trained on", "outputs/o": "made"},
    }


@pytest.mark.parametrize("why", ["asked", "in the way"])
def test_a_working_folder_that_is_not_restored_can_still_be_fetched(gang, host, why):
    host.write("code/out/model.pt", "earlier")
    host.write("checkpoints/c")
    host.end(1)
    if why == "in the way":
        verdict = Verdict("failed", 0.0, final=False, in_the_way="out")
        host.bucket.write(paths.command(1, 1, "verdict"), encode(verdict))

    clean = gang.start(restore_workdir=why != "asked")
    assert clean.texts() == {"checkpoints/c": "x"}
    for step in range(8):
        clean.write("code/out/model.pt", f"later {step}")
        gang.rest(20)
    clean.end()

    assert gang.fetch() == {"out/model.pt": "later 7", "attempt-1/out/model.pt": "earlier"}


@pytest.mark.parametrize(
    ("output", "path"),
    [
        ("mkdir: cannot create directory 'out': File exists\n", "out"),
        ("Traceback\nFileExistsError: [Errno 17] File exists: './out/'\n", "./out/"),
        ("FileExistsError: [Errno 17] File exists: '/tmp/other'\n", ""),
        ("out already exists\n1\n2\nValueError: out\n", ""),
        ("out already exists, resuming\nValueError: bad shape\n", ""),
        ("Refusing to overwrite out/model.pt\n", "out/model.pt"),
        ("Error: output directory out exists\n", "out"),
        ('  assert os.path.exists("out")\nAssertionError\n', ""),
    ],
)
def test_a_failure_is_put_down_to_a_restored_path_only_if_it_names_one(gang, host, output, path):
    host.write("code/out/model.pt")
    host.end()

    assert host.files.in_the_way(output) == ""
    assert gang.start().files.in_the_way(output) == path


def test_what_can_be_made_again_stays_behind(gang):
    host = gang.start(ignore=(r"+^data/", r"+^.*\.big$", r"-^keep\.big$"))
    behind = ["env/pyvenv.cfg", "env/lib/x.py", "conda/conda-meta/h", "conda/x", "a/__pycache__/x"]
    behind += ["data/x", "a.big", ".cache/x", "../../.bashrc", "../../.config/x", "../../work/x"]
    for name in (*behind, "keep.big", "env/train.py", ".git/HEAD"):
        host.write(f"code/{name}")
    os.mkfifo(host.space.code / "pipe")

    assert host.end() == ()
    assert sorted(gang.fetch()) == [".git/HEAD", "env/train.py", "keep.big"]


def test_a_model_left_in_the_home_or_behind_a_link_is_an_output(gang, host):
    home = host.space.machine.home
    host.write(home / "big/model.pt", "home")
    host.write("out/model.pt", "beside")
    host.write(home.parent.parent / "tmp/scratch/w", "scratch")
    host.write("checkpoints/step_9/w", "step 9")
    for name, target in {"final": home / "big", "best": "../checkpoints/step_9"}.items():
        (host.space.outputs / name).symlink_to(target)
    (host.space.outputs / "kept").symlink_to(home.parent.parent / "tmp/scratch")
    (host.space.outputs / "again").symlink_to(".")
    host.end()

    assert gang.fetch() == {
        **{"home/big/model.pt": "home", "final/model.pt": "home", "best/w": "step 9"},
        **{"home/run/out/model.pt": "beside", "kept/w": "scratch", "again": "-> ."},
    }
    assert (gang.start().space.outputs / "final/model.pt").read_text() == "home"


def test_named_outputs_are_saved_and_restored_wherever_they_are(gang):
    gang.code = {"README": "shipped", "other": "shipped"}
    named = ("/tmp/profile", "~/.cache/x/*.json", "README", "out", "~/far", "/nowhere")
    host = gang.start(outputs=named)
    for path in (
        "/tmp/profile/trace",
        "~/.cache/x/a.json",
        "~/.cache/x/b.txt",
        "out/model",
        "~/far/f",
    ):
        host.write(host.space.path(path), "made")
    host.end()

    expected = {"profile/trace": "made", "x/a.json": "made", "out/model": "made", "far/f": "made"}
    assert gang.fetch() == expected | {"README": "shipped"}
    assert host.bucket.meter.read().sent_bytes == len("made" * 4 + "shipped")
    assert any("matched nothing" in line and "nowhere" in line for line in host.said)
    assert gang.start().space.path("/tmp/profile/trace").read_text() == "made"


def test_keys_and_secrets_reach_no_bucket(gang):
    gang.secrets = ("sEcReT-FAKE-98765",)
    host = gang.start()
    host.write("outputs/notes", KEY)
    host.write("code/p-1a2b.json", json.dumps({"type": "service_account", "private_key": KEY}))
    host.write("code/token.txt", "sEcReT-FAKE-98765\n")
    host.write("code/train.log", "using sEcReT-FAKE-98765\n")
    host.write("outputs/large.txt", "y" * 2**20 + "sEcReT-FAKE-98765")

    assert host.end() == ()
    assert not gang.cloud.holds("FAKE")
    assert gang.fetch() == {"train.log": f"using {STARS}\n", "large.txt": "y" * 2**20 + STARS}
    assert all(name in " ".join(host.said) for name in ("notes", "p-1a2b", "token.txt", "--secret"))


@pytest.mark.parametrize("padding", [0, BLOCK_BYTES - 30, 3 * BLOCK_BYTES])
def test_a_checkpoint_that_holds_a_secret_is_restored_without_it(gang, padding):
    gang.secrets = ("sEcReT-FAKE-98765",)
    host = gang.start()
    state = {"weights": bytes(padding), "token": gang.secrets[0], "step": 7}
    host.write("checkpoints/state.pkl", pickle.dumps(state, protocol=3))
    gang.rest()

    assert not gang.cloud.holds("FAKE") and "stars: state.pkl" in " ".join(host.said)
    restored = gang.start().space.checkpoints / "state.pkl"
    assert pickle.loads(restored.read_bytes()) == state | {"token": STARS}


@pytest.mark.parametrize("size", range(1, 12))
def test_masking_does_not_depend_on_where_reads_are_cut(tmp_path, size):
    (tmp_path / "file").write_bytes(b"abcdab-abcdabcdab-abcd")
    with MaskedFile((tmp_path / "file").open("rb"), [b"abcdab"], lambda: None) as file:
        assert b"".join(iter(lambda: file.read(size), b"")) == b"******-**********-abcd"


def test_an_open_file_holds_nothing_back_and_stays_as_last_closed(gang, host):
    host.write("outputs/best.pt", "WHOLE")
    gang.rest()
    host.hold_open("outputs/best.pt", "HAL")
    host.hold_open("outputs/new.pt", "HAL")
    host.hold_open("outputs/events.out.tfevents.1", b"\0\1")
    host.hold_open("outputs/train.txt", "step 1")
    host.write("outputs/epoch=0.ckpt", "closed")
    gang.rest(60)

    logs = {"events.out.tfevents.1": "\0\1", "train.txt": "step 1", "epoch=0.ckpt": "closed"}
    assert gang.fetch() == logs | {"best.pt": "WHOLE"}
    host.close_all()
    gang.rest()
    assert gang.fetch() == logs | {"best.pt": "HAL", "new.pt": "HAL"}


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_database_in_use_is_saved_with_what_has_been_committed(gang, host, mode):
    database = sqlite3.connect(host.space.outputs / "study.db")
    database.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE trials (n)")
    host.hold_open("outputs/study.db", mode="a")
    for trial in range(3):
        database.execute("INSERT INTO trials VALUES (?)", (trial,))
        gang.rest()
        database.commit()
        gang.rest()
    database.execute("INSERT INTO trials VALUES (99)")
    gang.rest()

    after = gang.start()
    database.close()

    assert list(after.texts("outputs")) == ["study.db"]
    restored = sqlite3.connect(after.space.outputs / "study.db")
    assert restored.execute("SELECT n FROM trials").fetchall() == [(0,), (1,), (2,)]
    restored.close()


def test_an_unchanged_or_renamed_file_is_not_uploaded_again(gang, host):
    host.write("checkpoints/draft/weights", "w" * 300_000)
    gang.rest()
    (host.space.checkpoints / "draft").rename(host.space.checkpoints / "step_1")
    gang.rest()
    after = gang.start()
    after.write("outputs/more")
    after.end()

    assert [host.bucket.meter.read().sent_bytes, after.bucket.meter.read().sent_bytes] == [
        300_000,
        1,
    ]
    assert gang.fetch(checkpoints=True) == {"step_1/weights": "w" * 300_000}


def test_a_folder_at_rest_costs_no_request(gang, host):
    host.write("checkpoints/c")
    gang.rest()
    requests = []
    gang.cloud.before_request = lambda *request: requests.append(request)
    gang.rest(700)

    assert requests == []


def test_logs_alone_are_saved_but_are_no_progress(gang, host):
    host.write("checkpoints/c", "1")
    host.write("outputs/metrics.csv", "1\n")
    gang.rest()
    mark = latest_checkpoint(host.bucket, 1).fingerprint
    after = gang.start()
    after.append("outputs/metrics.csv", "2\n")
    after.write("outputs/events.out.tfevents.2", b"\0")
    gang.rest(40)

    assert mark and latest_checkpoint(host.bucket, 1).fingerprint == mark
    assert gang.fetch()["metrics.csv"] == "1\n2\n"
    after.write("checkpoints/c", "2")
    gang.rest()
    assert latest_checkpoint(host.bucket, 1).fingerprint != mark


def test_a_file_that_cannot_be_read_is_named_and_costs_no_other(gang, host, monkeypatch):
    host.write("outputs/good")
    bad = host.write("outputs/bad").stat().st_ino
    pread = os.pread

    def failing(descriptor, *span):
        if os.fstat(descriptor).st_ino == bad:
            raise OSError(5, "Input/output error")
        return pread(descriptor, *span)

    monkeypatch.setattr(os, "pread", failing)

    assert host.end() == ("bad (Input/output error)",)
    assert gang.fetch() == {"good": "x"}


@pytest.mark.parametrize("shipped", [False, True])
def test_a_folder_that_gives_way_to_a_link_comes_back_as_the_link(gang, shipped):
    gang.code = {"best/model.pt": "1"} if shipped else {}
    gang.start().write("code/best/model.pt", "1")
    gang.rest()
    host = gang.start()
    host.write("code/final/model.pt", "2")
    host.remove("code/best")
    (host.space.code / "best").symlink_to("final")
    host.end()

    assert gang.start().texts("code") == {"best": "-> final", "final/model.pt": "2"}


def test_a_secret_in_a_databases_side_file_reaches_no_bucket(gang):
    gang.secrets = ("sEcReT-FAKE-98765",)
    host = gang.start()
    database = sqlite3.connect(host.space.code / "mlflow.db", isolation_level=None)
    database.executescript("PRAGMA journal_mode = wal; CREATE TABLE params (value)")
    database.execute("INSERT INTO params VALUES (?)", gang.secrets)
    gang.rest()
    database.close()

    assert not gang.cloud.holds("FAKE")
    with contextlib.closing(sqlite3.connect(gang.start().space.code / "mlflow.db")) as restored:
        assert restored.execute("SELECT * FROM params").fetchall() == [(STARS,)]


def test_the_next_attempt_is_told_of_a_file_that_was_never_closed(gang, host):
    host.hold_open("code/embeddings.npy", bytes(100))
    host.write("code/done.json")
    gang.rest()

    assert "embeddings.npy" in gang.start().said[-1]
