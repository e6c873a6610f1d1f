"""Stores a cluster's secrets as `run` does, and looks into the simulator's Secret Manager."""

import json

from support.stage import short
from tpuctl.cluster import lookup
from tpuctl.cluster.secrets import stage as secrets
from tpuctl.sim.wire import Request

VALUE = "v4lue-that-n0body-may-see"
SERVICE = "secretmanager.googleapis.com"


def plan(stage, wanted=None, **environment):
    session = stage.session(**{"HF_TOKEN": VALUE, **environment})
    ref = lookup.find(session, "bert")
    return secrets.plan(session, ref, ref.record, wanted or {"HF_TOKEN": ""})


def names(stage):
    return sorted(short(secret["name"]) for secret in stage.sim.state()["secrets"])


def call(stage, method, path, body=None):
    headers = {"authorization": f"Bearer {stage.sim.token}", "content-type": "application/json"}
    data = b"" if body is None else json.dumps(body).encode()
    reply = stage.sim.handle(Request(method, f"/secretmanager/v1/{path}", headers, data))
    assert reply.status == 200, reply.body
    return json.loads(reply.body)


def readers(stage, name):
    policy = call(stage, "GET", f"projects/{stage.sim.project}/secrets/{name}:getIamPolicy")
    return {binding["role"]: binding["members"] for binding in policy.get("bindings", ())}


def add_lookalike(stage, name, labels, annotations=None):
    body = {"replication": {"automatic": {}}, "labels": labels, "annotations": annotations or {}}
    call(stage, "POST", f"projects/{stage.sim.project}/secrets?secretId={name}", body)


def watch(stage):
    """A list that fills with the user's requests to Secret Manager."""
    seen = []

    def note(request, serve):
        if request.target.startswith("/secretmanager/"):
            seen.append(request)
        return serve(request)

    stage.traps["user"] = note
    return seen
