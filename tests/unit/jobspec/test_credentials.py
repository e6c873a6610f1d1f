"""Which files count as credentials. Every key here is made up, and put together at run time."""

import base64
import json
import pickle

import pytest

from tpuctl.protocol.secrets.credentials import is_credential

HF = "hf_" + "MadeUp" * 6
HEX = "0123456789abcdef" * 2 + "01234567"


def pem(kind: str) -> str:
    return f"-----BEGIN {kind}-----\n" + ("TWFkZVVw" * 8 + "\n") * 6 + f"-----END {kind}-----\n"


KEY = pem("PRIVATE KEY")
ACCOUNT = json.dumps({"type": "service_account", "private_key": KEY}, indent=2)
USER = {"type": "authorized_user", "client_id": "1", "refresh_token": "made-up"}

CREDENTIALS = [
    *(("weights", pem(f"{kind} PRIVATE KEY")) for kind in ("RSA", "EC", "OPENSSH", "ENCRYPTED")),
    ("notes.txt", KEY),
    ("a", KEY.replace("\n", "\r\n")),
    ("a", KEY.encode("utf-16")),
    ("server.pem", pem("CERTIFICATE") * 3 + KEY),
    ("a.asc", pem("PGP PRIVATE KEY BLOCK")),
    ("a.ppk", "PuTTY-User-Key-File-3: ssh-ed25519\n"),
    ("a.der", bytes.fromhex("308204be020100300d06092a864886f70d010101")),
    ("a.p12", bytes.fromhex("308209c40201033082097e06092a864886f70d010701")),
    ("my-project-1a2b3c.json", ACCOUNT),
    ("config", "\ufeff" + ACCOUNT),
    ("a.b64", base64.b64encode(ACCOUNT.encode())),
    ("a.json", json.dumps(USER)),
    ("a.json", json.dumps({"type": "impersonated_service_account", "source_credentials": USER})),
    ("a.json", json.dumps({"installed": {"client_id": "1", "client_secret": "made-up"}})),
    ("kaggle (1).json", json.dumps({"username": "ada", "key": HEX})),
    ("a.json", json.dumps({"access_token": HEX, "expires_in": 3599, "token_type": "Bearer"})),
    ("anything", HF + "\n"),
    ("keys.sh", f"# mine\nexport HF_TOKEN='{HF}'\nexport WANDB_PROJECT=bert\n"),
    ("keys.yaml", f"wandb_api_key: {HEX}\n"),
    ("aws", f"[default]\naws_access_key_id = A\naws_secret_access_key = {HEX}\n"),
    ("wandb_key.txt", HEX),
    ("sub/token", HEX),
    ("vars.txt", f"LR=0.1\nWANDB_API_KEY={HEX}\n"),
    ("vars.txt", f"LR=0.1\rHF_TOKEN={HF}\r"),
    ("prod.env", "LR=0.1\nDB_PASSWORD=short\n"),
    (".npmrc", "//localhost/:_authToken=made-up\n"),
    *(
        (path, "")
        for path in (
            *(".env", "a/.netrc", ".pypirc", ".git-credentials", ".ssh/id_ed25519", "id_rsa"),
            *(".aws/credentials", ".cache/huggingface/token", ".streamlit/secrets.toml"),
            *(".kaggle/kaggle.json", ".config/gcloud/credentials.db"),
        )
    ),
]
WORK = [
    ("tokenizer.json", json.dumps({"model": {"vocab": {"token": 1, "private_key": 2}}})),
    ("vocab.json", json.dumps({"client_id": 1, "refresh_token": 2, "key": "a"})),
    ("special_tokens_map.json", json.dumps({"bos_token": "<s>", "eos_token": "</s>"})),
    ("special.yaml", "eos_token: reserved_special_token_250\n"),
    ("args.json", json.dumps({"lr": 0.1, "hub_token": HF})),
    ("tokens.txt", "a 0\nb 1\n"),
    ("tokens.txt", HEX),
    ("token.txt", "hello"),
    ("next_page_token.txt", HEX),
    ("vocab.txt", "token\nsecret\npassword\nhf_hub_download\n"),
    ("rng.key", bytes(range(8))),
    ("rng.key", HEX),
    ("commit.txt", HEX),
    ("latest", "sk-learn-baseline-with-a-very-long-name-0001"),
    ("model.pt", b""),
    ("credentials", b""),
    ("cartpole.env", pickle.dumps({"token": HF})),
    ("sweep.env", "LR=0.1\nEOS_TOKEN=end\n"),
    (".env.example", "HF_TOKEN=your-token\n"),
    ("ca.pem", pem("CERTIFICATE")),
    ("key.pem", pem("PUBLIC KEY")),
    ("id_rsa.pub", "ssh-rsa AAAA ada"),
    ("template.json", json.dumps({"type": "service_account", "private_key": ""})),
    ("check.py", 'HEADER = "-----BEGIN PRIVATE KEY-----"\n'),
    ("check", "grep -e '-----BEGIN PRIVATE KEY-----' -e '-----END PRIVATE KEY-----' *\n"),
    ("test_tls.py", f'KEY = """\n{KEY}"""\n'),
    ("train.py", f'HF_TOKEN = "{HF}"\nLR = 0.1\n'),
    ("train.log", "step 1 loss 2.0\n" * 100 + KEY),
    ("rows.jsonl", '{"token": "a"}\n{"token": "b"}\n'),
    ("deep.json", '{"key": "a", "b": ' + "[" * 60_000),
    (".npmrc", "fund=false\n"),
]


def judged(path: str, content: str | bytes) -> bool:
    return is_credential(path, content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize(("path", "content"), CREDENTIALS, ids=lambda value: repr(value[:24]))
def test_a_credential_is_known_whatever_it_is_called(path, content):
    assert judged(path, content)


@pytest.mark.parametrize(("path", "content"), WORK, ids=lambda value: repr(value[:24]))
def test_work_is_never_taken_for_a_credential(path, content):
    assert not judged(path, content)
