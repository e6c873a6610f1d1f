"""The OS Login API: each principal's keys, and the one POSIX account that it gets."""

import hashlib
import math
import re
import zlib
from dataclasses import dataclass, field

from tpuctl.sim.core.call import Call, Handler, Json, omit_empty
from tpuctl.sim.core.cloud import Cloud
from tpuctl.sim.core.errors import ApiError, wrong_state
from tpuctl.sim.core.ids import PROJECT
from tpuctl.sim.machines.ssh_keys import blob_of

_PROFILE_BYTES = 32 * 1024
_NAME_LENGTH = 32


@dataclass(frozen=True)
class ProfileKey:
    body: Json
    blob: bytes
    effective_at: float
    expires: float


@dataclass
class Profile:
    email: str
    keys: dict[str, ProfileKey] = field(default_factory=dict)
    """By fingerprint."""

    @property
    def id(self) -> str:
        return str(10**20 + zlib.crc32(self.email.encode()))

    @property
    def username(self) -> str:
        if self.email.endswith(".gserviceaccount.com"):
            return f"sa_{self.id}"
        return re.sub(r"[^a-z0-9]", "_", self.email.lower())[:_NAME_LENGTH]

    def accepts(self, blob: bytes, now: float) -> bool:
        keys = self.keys.values()
        return any(key.blob == blob and key.effective_at <= now < key.expires for key in keys)


class OsLogin:
    def __init__(self, cloud: Cloud) -> None:
        self.profiles: dict[str, Profile] = {}
        """By email."""
        self._cloud = cloud

    def handlers(self) -> dict[str, Handler]:
        return {
            "oslogin.users.getLoginProfile": self._get,
            "oslogin.users.importSshPublicKey": self._import,
        }

    def _get(self, call: Call) -> Json:
        email = _owner(call)
        if "projectId" not in call.query:
            raise ApiError(400, "A project ID is required.")
        profile = self.profiles.get(email)
        # The POSIX account comes with the first key.
        return _body(profile) if profile else {"name": Profile(email).id}

    def _import(self, call: Call) -> Json:
        cloud, email, text = self._cloud, _owner(call), call.body.get("key", "")
        blob = blob_of(text)
        if blob is None:
            raise ApiError(400, "The key is not a public key in SSH format.")
        profile = self.profiles.get(email) or Profile(email)
        fingerprint = hashlib.sha256(text.encode()).hexdigest()
        others = (key.body["key"] for name, key in profile.keys.items() if name != fingerprint)
        if sum(map(len, others)) + len(text) > _PROFILE_BYTES:
            raise wrong_state("Login profile size exceeds 32 KiB. Delete profile values.")
        micros = call.body.get("expirationTimeUsec")
        name = f"users/{email}/sshPublicKeys/{fingerprint}"
        body = {"key": text, "expirationTimeUsec": micros, "fingerprint": fingerprint, "name": name}
        known = profile.keys.get(fingerprint)
        profile.keys[fingerprint] = ProfileKey(
            omit_empty(body),
            blob,
            effective_at=known.effective_at if known else cloud.now + cloud.latencies["ssh.keys"],
            expires=int(micros or 0) / 1e6 or math.inf,
        )
        self.profiles[email] = profile
        cloud.record(call.name, name, email, "updated" if known else "created")
        return {"loginProfile": _body(profile)}


def _owner(call: Call) -> str:
    email, project = call.path["usersId"], call.query.get("projectId", PROJECT)
    if email != call.caller.email:
        raise ApiError(403, "End user credentials must match the user specified in the request.")
    if project != PROJECT:
        raise ApiError(403, f"Permission denied on resource project {project}.")
    return email


def _body(profile: Profile) -> Json:
    number = str(10**9 + int(profile.id) % 10**9)
    account = {
        "name": f"users/{profile.email}/projects/{PROJECT}",
        "accountId": PROJECT,
        "primary": True,
        "username": profile.username,
        "uid": number,
        "gid": number,
        "homeDirectory": f"/home/{profile.username}",
        "operatingSystemType": "LINUX",
    }
    keys = {fingerprint: key.body for fingerprint, key in profile.keys.items()}
    return {"name": profile.id, "posixAccounts": [account], "sshPublicKeys": keys}
