"""Queued resources, groups and disks that are added without an API call."""

import pytest

ZONE = "us-central1-a"


def test_googles_client_pages_through_one_zones_queued_resources(cloud, tpu):
    cloud.sim.page_size = 1
    cloud.sim.add_queued_resource(ZONE, "first", spot={})
    cloud.sim.add_queued_resource(ZONE, "second", state={"state": "SUSPENDED"})
    cloud.sim.add_queued_resource("us-central1-b", "elsewhere")

    listed = tpu.list_queued_resources(parent=f"projects/sim-project/locations/{ZONE}")

    assert [request.state.state.name for request in listed] == [
        "WAITING_FOR_RESOURCES",
        "SUSPENDED",
    ]


def test_a_regional_group_is_listed_under_its_region(cloud):
    cloud.sim.add_instance_group("us-central1", "mig")

    answer = cloud.send("GET", "/compute/v1/projects/sim-project/aggregated/instanceGroupManagers")

    (group,) = answer.json["items"]["regions/us-central1"]["instanceGroupManagers"]
    assert group["region"].endswith("/regions/us-central1") and "zone" not in group


@pytest.mark.parametrize(
    ("handle", "place", "fields", "message"),
    [
        ("add_queued_resource", ZONE, {"labels": {"a": "b"}}, 'Unknown name "labels"'),
        ("add_queued_resource", ZONE, {"state": {"state": "QUEUED"}}, "TYPE_ENUM"),
        ("add_queued_resource", "us-central1", {}, "no zone"),
        ("add_instance_group", ZONE, {"targetSize": "many"}, "TYPE_INTEGER"),
        ("add_disk", "mars-north1-a", {}, "no zone or region"),
    ],
)
def test_what_google_could_not_hold_is_refused(cloud, handle, place, fields, message):
    with pytest.raises(ValueError, match=message):
        getattr(cloud.sim, handle)(place, "thing", **fields)
