"""The options that fit a cluster to a real project reach every machine, or are refused."""

import json

import pytest

from support.stage import PROVISIONERS, UP_SMALL, short

B = "us-central1-b"
HOSTS = "hosts@sim-project.iam.gserviceaccount.com"
FITTED = (
    "--network lab --internal-ips --pip-index-url https://pypi.example.com/simple/ "
    "--service-account hosts --shielded-secure-boot --labels team=vision,paper=x --tags b,a "
    "--metadata enable-oslogin=TRUE --machine-type n2-standard-4"
)


@pytest.fixture
def lab(tpuctl):
    setup = tpuctl.sim.setup
    setup.add_service_account("hosts", ["roles/editor"])
    setup.add_network("lab")
    for region in ("us-central1", "us-east5"):
        setup.add_subnetwork("benches", "lab", region)
        setup.set_private_access("benches", region)
    setup.forbid_external_ips()
    return tpuctl


def settings(machine):
    """Of a node or an instance, in the same words."""
    if "acceleratorType" in machine:
        network, account = machine["networkConfig"], machine["serviceAccount"]
        tags, metadata, external = machine["tags"], machine["metadata"], "enableExternalIps"
    else:
        (network,), (account,) = machine["networkInterfaces"], machine["serviceAccounts"]
        metadata = {item["key"]: item["value"] for item in machine["metadata"]["items"]}
        tags, external = machine["tags"]["items"], "accessConfigs"
    return (
        short(network["subnetwork"]),
        external in network,
        account["email"],
        machine["shieldedInstanceConfig"]["enableSecureBoot"],
        machine["labels"]["team"],
        tags,
        metadata["enable-oslogin"],
        json.loads(metadata["tpuctl-config"])["pip_index_url"],
    )


@pytest.mark.slow
@pytest.mark.parametrize("up", PROVISIONERS.values(), ids=PROVISIONERS)
def test_every_machine_is_fitted_and_so_is_a_replacement(lab, up):
    lab.ok(f"{up} {FITTED}")
    lab.ok("run -d -- train steps=12")
    lab.sim.preempt(lab.slice)
    assert lab.finish().state == "succeeded"

    wanted = ("benches", False, HOSTS, True, "vision", ["a", "b"], "TRUE")
    for machine in (*lab.nodes, *lab.instances):
        assert settings(machine) == (*wanted, "https://pypi.example.com/simple/")
    assert lab.buckets[0]["labels"]["team"] == "vision"
    controller = lab.ok("status --json").json["vm"]
    assert (controller["type"], controller["hourly_price"] > 0.15) == ("n2-standard-4", True)
    with lab.unchanged():
        lab.ok(f"{up} {FITTED}")
        lab.ok("up -n bert")


def test_hosts_with_no_route_to_a_package_index_get_packages_through_the_bucket(lab):
    line = f"{UP_SMALL} --network lab --internal-ips"
    with lab.unchanged():
        assert lab(f"{line} --pip-index-url https://www.python.org/simple").code == 4

    assert "from this computer to the bucket" in " ".join(lab.ok(line).err.split())


def test_a_shared_vpcs_subnetwork_sets_the_network_and_the_region(tpuctl):
    path = tpuctl.sim.setup.share_network("corp", "europe-west4", users=[tpuctl.sim.user])

    status = tpuctl.ok(f"up --size v2-8 --subnetwork {path} --json").json

    assert status["zone"] == "europe-west4-a"
    assert tpuctl.nodes[0]["networkConfig"]["subnetwork"] == path
    assert tpuctl.instances[0]["networkInterfaces"][0]["subnetwork"].endswith(path)


def test_an_automatic_network_needs_no_subnetwork(tpuctl):
    tpuctl.sim.setup.add_network("auto", auto=True)

    tpuctl.ok(f"{UP_SMALL} --network auto")

    assert short(tpuctl.nodes[0]["networkConfig"]["subnetwork"]) == "auto"


@pytest.mark.parametrize(
    "flags", ["v5p-8", "v5p-16", "v5p-8 --api compute", "v5p-16 --api compute"]
)
def test_a_data_disk_decides_the_zone_and_outlives_the_cluster(tpuctl, flags):
    tpuctl.sim.add_disk("europe-west4-b", "corpus", type="pd-balanced")

    status = tpuctl.ok(f"up --size {flags} --data-disk corpus --json").json

    assert status["zone"] == "europe-west4-b"
    assert next(disk for disk in tpuctl.state["disks"] if disk["name"] == "corpus")["users"]
    tpuctl.ok("down")
    assert tpuctl.everything == ["corpus"]


def test_a_topology_gives_the_size_and_reaches_either_api(tpuctl):
    tpuctl.hosts.broken = {("tpu", worker) for worker in range(4)}
    for name, api in (("a", "tpu"), ("b", "compute")):
        line = f"up -n {name} --type v5p --topology 2x2x4 --api {api} --tpu-only"
        tpuctl.kill_after("nodes.create" if api == "tpu" else "instanceGroupManagers.insert", line)

    assert tpuctl.nodes[0]["acceleratorType"] == "v5p-32"
    (policy,) = tpuctl.state["resourcePolicies"]
    assert policy["workloadPolicy"]["acceleratorTopology"] == "2x2x4"


@pytest.mark.parametrize("size", ["--accelerator-type=v2-8", "--tpu-size v2-8"])
def test_the_spellings_of_gcloud_and_ctpu_are_understood(tpuctl, size):
    line = f"--quiet up {size} --zone={B} --version tpu-vm-tf-2.19.0-pjrt --format=json"

    assert tpuctl.ok(line).json["size"] == "v2-8"

    assert tpuctl.nodes[0]["runtimeVersion"] == "tpu-vm-tf-2.19.0-pjrt"
    assert tpuctl.ok("ls --format json -q").json[0]["state"] == "ready"
    assert tpuctl.ok("--version").out.startswith("tpuctl 0")
    tpuctl.ok("run -d -- train steps=99")
    tpuctl.ok("down --quiet")


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--spot --flex-start", "cannot be used together"),
        ("--flex-start", "Flex-start is for"),
        ("--api compute", "only v5p, v6e and TPU7x"),
        ("--api gke", "tpu or compute"),
        ("--preemptible --queue", "Use --spot"),
        ("--size v6e-8 --api compute --queue", "--wait 6h"),
        ("--size v6e-8 --api compute --reserved", "--reservation NAME"),
        ("--size v6e-8 --api compute --version v2-alpha-tpuv6e", "image family"),
        ("--size v6e-8 --flex-start --max-run-duration 8d", "7d"),
        ("--max-run-duration 1h", "--ttl"),
        ("--tpu-only -d", "requires a controller"),
        ("--tpu-only --machine-type e2-medium", "cannot be used together"),
        ("--vm-only", "cannot be used together"),
        ("--wait 6", "with a unit"),
        ("--topology 4x4", "which is a v2-32"),
        ("--size v5p --topology 3x3x3", "2x2x1"),
        ("--runtime-version tpu-ubuntu2204-bass", "tpu-ubuntu2204-base"),
        ("--machine-type e2-micro", "of memory"),
        ("--machine-type e9-huge", "no such machine type"),
        ("--labels Team=x", "lower-case"),
        ("--labels tpuctl-id=x", "its own machines"),
        ("--labels team", "KEY=VALUE"),
        ("--tags Web", "network tag"),
        ("--metadata startup-script=ls", "`setup`"),
        ("--pip-index-url https://me:secret@example.com/simple", "metadata"),
        ("--data-disk nowhere", "no such zonal disk"),
        ("--data-disk source=d,mode=append", "mode=read-only"),
        ("--size v2-32 --data-disk source=d,mode=read-write", "only for reading"),
        ("--subnetwork projects/p/regions/us-east5/subnetworks/s", "one region"),
        ("--format=yaml", "only json"),
        ("--region us-central1 --region us-east5", "one region"),
        ("--accelerator-type v3-8", "given twice"),
        ("--provisioning-model spot --reserved", "cannot be used together"),
        ("--reservation 'Foo bar'", "reservation's name"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(tpuctl, flags, says):
    with tpuctl.unchanged():
        result = tpuctl(f"up --size v2-8 --zone {B} {flags}")

    assert (result.code, says in result.err) == (2, True), result.err
    assert "secret" not in result.err


def test_an_up_that_differs_explains_each_difference_and_replaces_nothing(lab):
    lab.sim.setup.add_nat("lab", "us-central1")
    lab.ok(f"{UP_SMALL} --network lab --internal-ips --labels team=speech")

    with lab.unchanged():
        result = lab(f"{UP_SMALL} {FITTED} --queue --network default --version tpu-vm-base")

    assert result.code == 2
    for difference in (
        "networks/lab, but you asked for projects/sim-project/global/networks/default",
        "--labels is team=speech, but you asked for team=vision,paper=x",
        "--machine-type is e2-small, but you asked for n2-standard-4",
        "--runtime-version is tpu-ubuntu2204-base, but you asked for tpu-vm-base",
        "--queue is not set, but you asked for true",
        f"but you asked for {HOSTS}",
    ):
        assert difference in result.err


def test_tpuctl_toml_takes_tables_and_lists(tpuctl):
    (tpuctl.folder / "tpuctl.toml").write_text(
        'tags = ["b", "a"]\nmetadata = { enable-oslogin = true }\n[labels]\nyear = 2027\n'
    )

    tpuctl.ok(UP_SMALL)

    (node,) = tpuctl.nodes
    assert (node["tags"], node["labels"]["year"]) == (["a", "b"], "2027")
    assert node["metadata"]["enable-oslogin"] == "true"


def test_an_option_below_a_tables_heading_is_not_taken_for_a_label(tpuctl):
    (tpuctl.folder / "tpuctl.toml").write_text('[labels]\nteam = "ml"\nttl = "2h"\n')

    result = tpuctl(UP_SMALL)

    assert (result.code, "line 3" in result.err, "Move it above" in result.err) == (2, True, True)


def test_the_plan_shows_the_settings_that_it_found(lab):
    plan = lab.ok(f"{UP_SMALL} {FITTED} --dry-run")

    assert "--tags=a,b --labels=team=vision,paper=x --metadata=enable-oslogin=..." in plan.out
