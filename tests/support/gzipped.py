"""Stores an object with a content encoding, which tpuctl itself never does."""

from urllib.parse import urlencode

from tpuctl.sim.wire import Request


def store_gzipped(sim, bucket, name, stored):
    query = urlencode({"uploadType": "media", "name": name, "contentEncoding": "gzip"})
    owner = {"authorization": f"Bearer {sim.token}"}
    reply = sim.handle(Request("POST", f"/upload/storage/v1/b/{bucket}/o?{query}", owner, stored))
    assert reply.status == 200, reply.body
