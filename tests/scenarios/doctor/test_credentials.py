"""Keys and tokens stay out of the bucket with no option given. All of them are made up."""

import io
import json
import tarfile

import pytest

from support.secrets import SERVICE, names
from support.stage import UP_SMALL
from tpuctl.cluster.secrets.detected import is_secret
from tpuctl.protocol.bucket import paths

HF = "hf_" + "MadeUp" * 6
WANDB = "wandbMadeUp0123456789"
KEY = "".join(f"-----{end} PRIVATE KEY-----\nTWFkZVVw\n" for end in ("BEGIN", "END"))
RUN = "run train.py -d --env HF_TOKEN --env-file vars.txt"


@pytest.fixture
def up(tpuctl):
    tpuctl.ok(f"{UP_SMALL} --tpu-only")
    put(tpuctl, {"train.py": "", "vars.txt": f"LR=0.1\nWANDB_API_KEY={WANDB}\n"})
    return tpuctl


def put(stage, files):
    for name, text in files.items():
        (stage.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (stage.folder / name).write_text(text)


def stored(stage):
    """Every object's content, with the code's archive unpacked."""
    (bucket,) = stage.buckets
    found = {name: stage.sim.read_object(bucket["name"], name) for name in stage.objects}
    for name in [name for name in found if name.startswith("staged/code/")]:
        with tarfile.open(fileobj=io.BytesIO(found.pop(name))) as archive:
            found |= {f"code/{each.name}": archive.extractfile(each).read() for each in archive}
    return found


def holders(stage, *values):
    return [name for name, data in stored(stage).items() if any(v.encode() in data for v in values)]


def test_keys_beside_the_code_are_left_out_and_named(up):
    keys = {"deploy": KEY, "p-1a2b.json": json.dumps({"private_key": KEY}), ".netrc": "", "t": HF}
    put(up, {**keys, "tokenizer.json": "{}"})

    said = up.ok("run train.py -d").err

    shipped = [name for name in stored(up) if name.startswith("code/")]
    assert shipped == ["code/tokenizer.json", "code/train.py"]
    assert ".netrc, deploy, p-1a2b.json, t, vars.txt." in said
    assert "--secret" in said


KEY_40 = "0123abcd" * 5


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.py", "# " * 50_000 + f"login('{HF}')"),
        ("train.py", f"wandb.login(key='{KEY_40}')"),
        ("train.py", f'os.environ["WANDB_API_KEY"] = "{KEY_40}"'),
        ("conf/a.yaml", f"layers: 3\napi_key: {KEY_40}\n"),
        ("requirements.txt", f"git+https://{HF}@example.com/a.git"),
    ],
    ids=["far down", "login", "variable", "config", "url"],
)
def test_a_token_in_the_code_itself_travels_as_a_secret(up, name, text):
    put(up, {name: text})

    said = up.ok("run train.py -d").err

    assert f"A token is written in {name}" in said
    assert b"__tpuctl_token_0__" in stored(up)[f"code/{name}"]
    assert holders(up, HF, KEY_40) == []


def test_a_token_among_the_arguments_does_too_but_a_commit_is_none(up):
    commit = "9876fedc" * 5

    up.ok(f"run train.py -d -- --token {KEY_40} --revision {commit} {HF}")

    assert holders(up, HF, KEY_40) == [] and holders(up, commit)


@pytest.mark.parametrize("command", ["data push corpus", "run train.py -d --data corpus"])
def test_keys_among_the_data_are_left_out_and_named(up, command):
    put(up, {"corpus/book.txt": "Once upon a time. " * 99, "corpus/a.txt": KEY, "corpus/b.txt": HF})

    said = up.ok(command).err

    assert holders(up, "Once upon")
    assert holders(up, "TWFkZVVw", HF) == []
    assert "a.txt, b.txt" in said


def test_tokens_given_as_variables_go_through_secret_manager(up):
    result = up.ok(RUN, HF_TOKEN=HF)

    request = json.loads(stored(up)[paths.request(1)])
    assert request["envs"] == {"LR": "0.1"}
    assert request["secrets"].keys() == {"HF_TOKEN", "WANDB_API_KEY"}
    assert len(names(up)) == 2
    assert holders(up, HF, WANDB) == []
    assert HF not in result.out + result.err


def test_a_token_in_a_job_file_stays_out_of_the_request_and_the_code(up):
    put(up, {"job.yaml": f"run: python train.py\nenvs: {{HF_TOKEN: {HF}}}"})

    up.ok("run . -d")

    assert holders(up, HF) == []
    assert len(names(up)) == 1


@pytest.mark.parametrize("why", ["the API is off", "an editor cannot grant"])
def test_without_secret_manager_the_bucket_holds_a_token_only_until_the_run_ends(up, why):
    who = {}
    if why == "the API is off":
        up.sim.disable_service(SERVICE)
    else:
        who = up.colleague(roles=["roles/editor", "roles/storage.admin"])
    assert up("run train.py -d -y -n bert --secret HF_TOKEN", HF_TOKEN=HF, **who).code == 4

    said = up.ok(f"{RUN} -y -n bert", HF_TOKEN=HF, **who).err

    assert "Secret Manager cannot be used" in said
    assert [name.startswith(paths.SECRETS) for name in holders(up, HF, WANDB)] == [True, True]
    assert up.finish().state == "succeeded"
    up.until(lambda: not holders(up, HF, WANDB))


def test_down_takes_the_token_of_an_unfinished_run_out_of_a_bucket_that_stays(up):
    up.sim.disable_service(SERVICE)
    up.ok("data push train.py kept")
    up.ok("run train.py -d")
    up.ok(RUN, HF_TOKEN=HF)

    up.ok("down -y")

    assert holders(up, HF, WANDB) == []


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DB_PASSWORD", "made-up-1", True),
        ("AWS_SECRET_ACCESS_KEY", "/made/Up+0123456789", True),
        ("ANYTHING", HF, True),
        ("DATABASE_URL", "postgres://ada:made-up@localhost/db", True),
        ("DEPLOY", KEY, True),
        ("EOS_TOKEN", "<|end_of_text|>", False),
        ("USE_AUTH_TOKEN", "true", False),
        ("TOKENIZER", "bert-base-uncased", False),
        ("CLIENT_SECRET", "./client_secret.json", False),
        ("COMMIT", "0123456789abcdef" * 2, False),
    ],
)
def test_only_what_is_plainly_a_secret_is_taken_for_one(name, value, secret):
    assert is_secret(name, value) is secret
