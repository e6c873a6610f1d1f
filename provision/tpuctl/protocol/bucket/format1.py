"""The JSON of format 1 records, to and from today's. No other module knows their keys."""

from collections import defaultdict
from typing import Any

Json = dict[str, Any]

_CLUSTER_KEYS = {"wishes": "specs", "intents": "resources", "fittings": "settings"}
_MACHINE_KEYS = {"part": "slice_id", "via": "provisioner"}
_STATUS_KEYS = {
    "established": "established",
    "strikes": "failure_count",
    "wait_until": "wait_until",
}
"""Format 1 kept these in the spec."""


def upgrade_cluster(old: Json) -> Json:
    new = _renamed(old, _CLUSTER_KEYS)
    statuses: dict[str, Json] = defaultdict(dict)
    for spec in new["specs"]:
        statuses[spec["part"]] |= {to: spec[key] for key, to in _STATUS_KEYS.items() if key in spec}
    for failure in old.get("refusals", ()):
        statuses[failure["part"]].setdefault("failures", []).append(upgrade_machine(failure))
    former = old.get("former")
    statuses["tpu"] |= {"lost": old.get("lost", ""), "former": former and _upgrade_spec(former)}
    return new | {
        "specs": [_upgrade_spec(spec) for spec in new["specs"]],
        "resources": [upgrade_machine(resource) for resource in new["resources"]],
        "statuses": {key: status for key, status in statuses.items() if any(status.values())},
        "agent_format": 1,
    }


def downgrade_cluster(new: Json) -> Json:
    """For the agents and the controller of a cluster that is still running in format 1."""
    statuses: dict[str, Json] = new["statuses"]

    def with_status(spec: Json) -> Json:
        status = statuses.get(spec["slice_id"], {})
        kept = {key: status[name] for key, name in _STATUS_KEYS.items() if name in status}
        return _downgrade_machine(spec) | kept

    failures = (failure for status in statuses.values() for failure in status["failures"])
    former = statuses.get("tpu", {}).get("former")
    old = {key: value for key, value in new.items() if key not in ("statuses", "agent_format")}
    return _renamed(old, _inverse(_CLUSTER_KEYS)) | {
        "format": 1,
        "wishes": [with_status(spec) for spec in new["specs"]],
        "intents": [_downgrade_machine(resource) for resource in new["resources"]],
        "refusals": [_downgrade_machine(f) for f in sorted(failures, key=lambda f: f["at"])],
        "lost": "\n".join(status["lost"] for status in statuses.values() if status["lost"]),
        "former": former and _downgrade_machine(former),
    }


def upgrade_machine(old: Json) -> Json:
    """A spec, a resource, a failure or a host's config."""
    new = _renamed(old, _MACHINE_KEYS)
    # Format 1 did not always store how the controller is made.
    return new | {"provisioner": "instance"} if old["part"] == "vm" else new


def upgrade_heartbeat(old: Json) -> Json:
    # Those agents said in advance whether they had anything to save.
    return old | {"drained": not old.get("owes_save")}


def upgrade_assignment(old: Json) -> Json:
    only = {"slice_id": "tpu", "resource": old["resource"], "hosts": old["hosts"]}
    return {"slices": [only], "at": old["at"]}


def _upgrade_spec(old: Json) -> Json:
    # Format 1 showed a grant only in the note on a price.
    notes: Json = dict.fromkeys(old["zones"], old.get("price_note", ""))
    notes |= {rate["zone"]: rate.get("note", "") for rate in old.get("rates", ())}
    free = [zone for zone, note in notes.items() if note.startswith("free under your grant")]
    return upgrade_machine(old) | {"grant_zones": free}


def _downgrade_machine(new: Json) -> Json:
    return _renamed(new, _inverse(_MACHINE_KEYS))


def _renamed(fields: Json, names: dict[str, str]) -> Json:
    return {names.get(key, key): value for key, value in fields.items()}


def _inverse(names: dict[str, str]) -> dict[str, str]:
    return {new: old for old, new in names.items()}
