"""A simulator on a virtual clock, and Google's own clients pointed at it."""

import json
from types import SimpleNamespace

import httplib2
import pytest
from google.cloud import storage, tpu_v2
from google.oauth2.credentials import Credentials
from google_auth_httplib2 import AuthorizedHttp
from googleapiclient.discovery import build

from tpuctl.sim.server import Server
from tpuctl.sim.simulator import Simulator
from tpuctl.sim.wire import Request

ZONE = "us-central1-a"
CLOUD_PLATFORM = "https://www.googleapis.com/auth/cloud-platform"


class RecordedHosts:
    def __init__(self):
        self.events = []
        self.guests = []
        self.reason = None

    def memory_problem(self, count):
        return self.reason

    def boot(self, guest):
        self.events.append(("boot", guest.worker))
        self.guests.append(guest)

    def halt(self, guest, *, wipe):
        self.events.append(("wipe" if wipe else "halt", guest.worker))

    def close(self):
        self.events.append(("close", None))


class Cloud:
    """Calls without a socket or a client, for arranging and for what no client would send."""

    nodes = f"/v2/projects/sim-project/locations/{ZONE}/nodes"
    instances = f"/compute/v1/projects/sim-project/zones/{ZONE}/instances"

    def __init__(self):
        self.now = 1_800_000_000.0
        self.hosts = RecordedHosts()
        self.sim = Simulator(hosts=self.hosts, clock=lambda: self.now, seed=1)

    def advance(self, seconds):
        self.now += seconds
        self.sim.tick()

    def send(self, method, target, body=b"", *, token=None, headers=None):
        headers = {"authorization": f"Bearer {token or self.sim.token}", **(headers or {})}
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        response = self.sim.handle(Request(method, target, headers, data))
        parsed = json.loads(response.body) if response.body.startswith(b"{") else {}
        message = parsed.get("error", {}).get("message", "")
        return SimpleNamespace(**vars(response), json=parsed, message=message)

    def create_node(self, name="pod", *, zone=ZONE, token=None, **fields):
        body = {"acceleratorType": "v2-32", "runtimeVersion": "tpu-ubuntu2204-base", **fields}
        target = f"{self.nodes.replace(ZONE, zone)}?nodeId={name}"
        return self.send("POST", target, body, token=token)

    def instance(self, name="vm", *, zone=ZONE, **fields):
        image = {"sourceImage": "projects/debian-cloud/global/images/family/debian-12"}
        return {
            "name": name,
            "machineType": f"zones/{zone}/machineTypes/e2-small",
            "disks": [{"boot": True, "autoDelete": True, "initializeParams": image}],
            "networkInterfaces": [{"network": "global/networks/default"}],
            "serviceAccounts": [{"email": "default", "scopes": [CLOUD_PLATFORM]}],
            **fields,
        }

    def create_instance(self, name="vm", *, zone=ZONE, token=None, **fields):
        body = self.instance(name, zone=zone, **fields)
        return self.send("POST", self.instances.replace(ZONE, zone), body, token=token)

    def tpu_properties(self, machine="ct6e-standard-4t", *, scheduling=None, **fields):
        """A TPU VM as a template describes it."""
        family = "2404-amd64-tpu-tpu7x" if "7x" in machine else "2204-amd64-tpu-v5e-v5p-v6e"
        image = f"projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accel-{family}"
        plain = {key: value for key, value in self.instance().items() if key != "name"}
        return plain | {
            "machineType": machine,
            "disks": [
                {"boot": True, "autoDelete": True, "initializeParams": {"sourceImage": image}}
            ],
            "scheduling": {"onHostMaintenance": "TERMINATE", **(scheduling or {})},
            **fields,
        }

    def create_bucket(self, name="shelf", **fields):
        body = {"name": name, "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}}}
        return self.send("POST", "/storage/v1/b?project=sim-project", body | fields)

    def upload(self, name, data=b"data", *, token=None):
        target = f"/upload/storage/v1/b/shelf/o?uploadType=media&name={name}"
        return self.send("POST", target, data, token=token)

    def operation(self, started):
        """The present state of the TPU or Compute operation that a call returned."""
        link = started.json.get("selfLink", "").removeprefix(self.sim.base_url)
        return self.send("GET", link or f"/v2/{started.json['name']}").json

    def ask(self, guest, path, method="GET", body=b""):
        headers = {"metadata-flavor": "Google"}
        return guest.metadata(Request(method, f"/computeMetadata/v1/{path}", headers, body))

    def token_of(self, guest):
        answer = self.ask(guest, "instance/service-accounts/default/token")
        return json.loads(answer.body)["access_token"]

    def effects(self):
        return [mutation.effect for mutation in self.sim.history]

    def states(self):
        return [node["state"] for node in self.sim.state()["nodes"]]


@pytest.fixture
def cloud():
    return Cloud()


@pytest.fixture
def connection(cloud):
    """The arguments that point one of Google's clients at the simulator, as its owner."""
    with Server(cloud.sim) as server:
        yield {
            "credentials": Credentials(cloud.sim.token),
            "client_options": {"api_endpoint": server.url},
        }


@pytest.fixture
def tpu(connection):
    with tpu_v2.TpuClient(transport="rest", **connection) as client:
        yield client


@pytest.fixture
def compute(connection):
    endpoint = f"{connection['client_options']['api_endpoint']}/compute/v1/"
    # Without PySocks, httplib2 fails whenever a proxy is set, even for a host that no_proxy names.
    http = AuthorizedHttp(connection["credentials"], httplib2.Http(proxy_info=None))
    with build("compute", "v1", http=http, client_options={"api_endpoint": endpoint}) as client:
        yield client


@pytest.fixture
def gcs(cloud, connection, monkeypatch):
    # Otherwise the client reads each bucket from a thread of its own.
    monkeypatch.setenv("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
    client = storage.Client(project=cloud.sim.project, **connection)
    yield client
    client.close()
