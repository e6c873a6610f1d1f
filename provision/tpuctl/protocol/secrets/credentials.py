"""Recognizes credential files, which are never uploaded to a bucket.

A false positive is not stored, which loses work. So a file counts only if it is little more than
a credential: a script, log or model config that merely contains one does not.
"""

import io
import json
import re
from pathlib import Path

MAX_BYTES = 64 * 1024
"""The content of larger files is not inspected."""

# Tokens that their issuer has marked as such: Hugging Face, GitHub, Google and others.
_TOKEN = re.compile(
    r"(?:hf_|api_org_|gh[pousr]_|npm_|KGAT_)[A-Za-z0-9]{30,}"
    r"|(?:github_pat_|glpat-|wandb_v1_|xox[abps]-|pypi-Ag|GOCSPX-)[\w.-]{20,}"
    r"|sk-(?=[\w-]{0,80}[A-Z])[\w-]{32,}|AIza[\w-]{35}|ya29\.[\w.-]{30,}"
    r"|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}|AGE-SECRET-KEY-1\w{50,}",
    re.ASCII,
)
_QUOTED_TOKEN = re.compile(rf"(?:(?<![\w+/-])|(?<=://))(?:{_TOKEN.pattern})", re.ASCII)
# Any other is known only by the name before it, as in API_KEY = "..." or --token ...
_LONG_WORD = re.compile(r"""[=: "']([A-Za-z0-9]{24,})(?![\w.(/+-])""", re.ASCII)
_NAME_BEFORE = re.compile(r"""(?:(login\(key)|([\w.-]+))["'\]]*[ =:]+["']?\Z""", re.ASCII)

_KNOWN_PATH = re.compile(
    r"(?:^|/)(?:\.env|[._]netrc|\.pypirc|\.git-credentials|\.pgpass|\.s3cfg|\.vault-token"
    r"|kaggle\.json|\.kaggle/access_token|application_default_credentials\.json"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|\.aws/credentials|\.streamlit/secrets\.toml"
    r"|\.?huggingface/(?:token|stored_tokens)|gh/hosts\.yml|rclone\.conf|\.kube/config"
    r"|gcloud/(?:credentials\.db|access_tokens\.db|legacy_credentials/.+))\Z"
)
# These hold settings, and only sometimes a login.
_SETTINGS_PATH = re.compile(r"(?:^|/)(?:\.npmrc|\.boto|\.docker/config\.json)\Z")
_LOGIN = re.compile(r'(?m)^[^#\n]*(?:_auth|_password|secret_access_key|refresh_token|"auth")')
_DOTENV_NAME = re.compile(r"\.envrc|\.env[._-](?!(?:example|sample|template)\Z).*|.+\.env")
_TOKEN_NAME = re.compile(
    r"(?i)\.?(?!.*(?:page|next|resume|continuation|cursor|sync))(?:[\w-]*[._-])?"
    r"(?:token|secret|password|api[_-]?key|wandb(?:[._-]key)?)(?:\.txt|\.key)?"
)
_SOURCE_SUFFIXES = (".py", ".ipynb", ".sh", ".md", ".rst", ".go", ".js", ".ts", ".rs", ".cc")

_PEM = re.compile(r"(?m)^[ \t]*-----BEGIN ([A-Z0-9 ]+)-----\s(?:(?!-----)[\s\S])+-----END \1-----")
# PKCS #1, PKCS #8 and PKCS #12, in their binary form.
_DER = re.compile(
    rb"\x30\x82..\x02\x01(?:\x00\x02[\x81\x82]|(?:\x00\x30\x0d|\x03\x30\x82..)\x06\x09\x2a\x86\x48)",
    re.DOTALL,
)
# The last is the start of a service-account file in base64, as CI systems want it.
_KEY_STARTS = (
    "PuTTY-User-Key-File-",
    "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY",
    "ewogICJ0eXBlIjogInNlcnZpY2VfYWNjb3VudCIs",
)

_SECRET_NAME = re.compile(
    r"(?i)(?:^|[_.-])(?:token|secret|passw(?:or)?d|passphrase"
    r"|(?:api|access|secret|private|auth|license|kaggle|wandb)[_-]?key)\Z"
)
# In machine learning, "token" mostly means a piece of text.
_TEXT_TOKEN_NAME = re.compile(
    r"(?i)(?:^|[_.-])(?:[be]o[stdi]|pad(?:ding)?|unk|sep|cls|mask|start|end|stop|special|image"
    r"|placeholder|per|max|min|num|first|last|next|page|use)[_.-](?:\w+_)?token\Z"
)
_ACCOUNT_NAME = re.compile(
    r"(?i)(?:^|[_.-])(?:user(?:name)?|login|email|id|region|project|entity|host|url|endpoint"
    r"|type|scope|expiry|expires_(?:in|at))\Z"
)
_ENTRY = re.compile(r"""(?:export\s+)?([\w.-]{1,100})\s*[=:]\s*["']?([^\s"']*)["']?(?:\s+#.*)?""")
_GOOGLE_LOGIN = re.compile(
    r'(?m)^[ \t]*"(?:private_key": *"-----BEGIN|refresh_token": *"[^"]{8})', re.ASCII
)
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")
_COMMENT = re.compile(r"(?:[#;].*|\[[\w .-]+\])?")
_VARIABLE = re.compile(r"(?:export\s+)?[A-Z_][A-Z0-9_]*=")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{20,}", re.ASCII)


def is_credential(path: str, content: bytes) -> bool:
    """`path` is relative, with slashes. `content` is empty for a file above MAX_BYTES."""
    if _KNOWN_PATH.search(path) or _DER.match(content):
        return True
    try:
        text = content.decode("utf-16" if content[:2] in _UTF_16 else "utf-8-sig").strip()
    except UnicodeError:
        return False
    name = path.rpartition("/")[2]
    if _SETTINGS_PATH.search(path):
        return bool(_LOGIN.search(text))
    if text.startswith("{") or (name.endswith(".json") and _GOOGLE_LOGIN.search(text)):
        return _is_json_credential(text)
    return _is_private_key(name, text) or _is_token_file(name, text)


def is_credential_file(file: Path) -> bool:
    content = b""
    if file.stat().st_size <= MAX_BYTES:
        with file.open("rb") as opened:
            content = opened.read(MAX_BYTES)
    return is_credential("/".join(file.parts[-4:]), content)


def contains_token(text: str) -> bool:
    return bool(_QUOTED_TOKEN.search(text))


def find_tokens(text: str) -> set[str]:
    """The tokens in a script, a config file or a command."""
    found = set(_QUOTED_TOKEN.findall(text))
    for word in _LONG_WORD.finditer(text):
        name = _NAME_BEFORE.search(text[max(word.start(1) - 60, 0) : word.start(1)])
        if name and (name[1] or is_secret_name(name[2])) and _RANDOM.fullmatch(word[1]):
            found.add(word[1])
    return found


def is_secret_name(name: str) -> bool:
    """Whether a variable or setting is named as secrets are: HF_TOKEN, but not EOS_TOKEN."""
    return bool(_SECRET_NAME.search(name)) and not _TEXT_TOKEN_NAME.search(name)


def _is_private_key(name: str, text: str) -> bool:
    if text.startswith(_KEY_STARTS):
        return True
    if "PRIVATE KEY" not in text or name.endswith(_SOURCE_SUFFIXES):
        return False
    blocks = list(_PEM.finditer(text))
    is_mostly_pem = 2 * sum(len(block[0]) for block in blocks) >= len(text)
    return is_mostly_pem and any("PRIVATE KEY" in block[1] for block in blocks)


def _is_token_file(name: str, text: str) -> bool:
    if _TOKEN_NAME.fullmatch(name) and _RANDOM.fullmatch(text):
        return True
    named = bool(_DOTENV_NAME.fullmatch(name))
    found, only_logins, only_variables = False, True, not name.endswith(_SOURCE_SUFFIXES)
    for line in map(str.strip, io.StringIO(text, newline=None)):
        if _COMMENT.fullmatch(line):
            continue
        entry = _ENTRY.fullmatch(line)
        key, value = entry.groups() if entry else ("", line.strip("\"'"))
        secret = _is_secret(key, value) or bool(named and value and is_secret_name(key))
        found |= secret
        only_logins &= secret or is_secret_name(key) or bool(_ACCOUNT_NAME.search(key))
        only_variables &= bool(_VARIABLE.match(line))
        if not (named or only_logins or only_variables):
            return False
    return found


def _is_secret(key: str, value: str) -> bool:
    return bool(_TOKEN.fullmatch(value) or (is_secret_name(key) and _RANDOM.fullmatch(value)))


def _is_json_credential(text: str) -> bool:
    # Parsing every small JSON file would slow a scan down.
    lower = text.lower()
    if not any(end in lower for end in ('key"', 'token"', 'secret"', 'password"')):
        return False
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        # A stray comma or comment makes a key no less secret.
        return bool(_GOOGLE_LOGIN.search(text))
    if not isinstance(fields, dict):
        return False
    for wrapper in ("source_credentials", "installed", "web"):
        if isinstance(fields.get(wrapper), dict):
            fields = fields[wrapper]
    # A vocabulary has such words as keys too, but numbers as values.
    texts = {key: value for key, value in fields.items() if isinstance(value, str) and value}
    if "PRIVATE KEY-----" in texts.get("private_key", ""):
        return True
    if "client_id" in texts and texts.keys() & {"refresh_token", "client_secret"}:
        return True
    if fields.keys() == {"username", "key"}:
        return bool(_RANDOM.fullmatch(texts.get("key", "")))
    secrets = {key for key, value in texts.items() if _is_secret(key, value)}
    others = fields.keys() - secrets
    return bool(secrets) and all(is_secret_name(k) or _ACCOUNT_NAME.search(k) for k in others)
