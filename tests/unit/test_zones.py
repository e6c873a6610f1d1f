import pytest

from tpuctl import errors
from tpuctl.catalog.prices import tpu_price
from tpuctl.catalog.sizes import region_of, size_named
from tpuctl.cluster.up.zones import Placement, controller_zones, place_slice

OFFERED = {
    "us-central1-a": {"v2-32", "v5litepod-8"},
    "us-central1-b": {"v2-8", "v5litepod-8"},
    "us-central1-c": {"v2-8"},
    "us-central1-f": {"v2-8"},
    "us-west4-a": {"v5litepod-8"},
    "europe-west4-b": {"v5litepod-8"},
    "asia-south1-a": {"v6e-8"},
}


class Api:
    def __init__(self, changes):
        self.offered = OFFERED | changes

    def zones(self):
        return sorted(self.offered)

    def sizes(self, zone):
        answer = self.offered.get(zone, errors.ZoneHidden)
        if isinstance(answer, type):
            raise answer(zone, cause="", remedy="")
        return answer


def place(size, *zones, region=None, exact=False, spot=False, changes=None):
    api, size = Api(changes or {}), size_named(size)

    def price(zone):
        return tpu_price(size, region_of(zone), spot=spot).hourly

    return place_slice(api, size, zones=zones, region=region, exact=exact, price=price)


def test_a_named_zone_that_offers_the_size_is_binding():
    assert place("v2-8", "us-central1-f") == Placement(("us-central1-f",))


@pytest.mark.parametrize("answer", [{"v2-8"}, errors.NotOffered, errors.ZoneHidden])
def test_a_pod_asked_for_in_us_central1_f_moves_and_warns_of_the_grant(answer):
    placement = place("v2-32", "us-central1-f", changes={"us-central1-f": answer})

    assert (placement.zones, placement.region) == (("us-central1-a",), "us-central1")
    assert "grant for us-central1-f does not apply" in placement.warnings[0]


def test_exact_zone_refuses_to_move():
    with pytest.raises(errors.NotOffered, match="Leave out --exact-zone to use us-central1-a"):
        place("v2-32", "us-central1-f", exact=True)


def test_a_move_never_leaves_the_region():
    with pytest.raises(errors.NotOffered, match="us-central1-a, europe-west4-a"):
        place("v2-32", "us-west4-a")


def test_a_mistyped_zone_is_refused_rather_than_moved_from():
    with pytest.raises(errors.ZoneHidden):
        place("v2-32", "us-central1-z")


def test_several_zones_keep_their_order_and_lose_those_without_the_size():
    placement = place("v2-8", "us-central1-f", "us-central1-a", "us-central1-b")

    assert placement.zones == ("us-central1-f", "us-central1-b")
    assert "us-central1-a" in placement.warnings[0]


def test_a_region_allows_every_visible_zone_with_the_documented_ones_first():
    changes = {"us-central1-a": {"v2-8"}, "us-central1-c": errors.ZoneHidden}

    placement = place("v2-8", region="us-central1", changes=changes)

    assert placement.zones == ("us-central1-b", "us-central1-a", "us-central1-f")


def test_with_no_place_given_the_cheapest_region_wins():
    dear = dict.fromkeys(("us-central1-a", "us-central1-b", "us-west4-a"), frozenset())

    assert place("v5e-8").region == "us-central1"
    assert place("v5e-8", spot=True).region == "us-west4"
    assert place("v5e-8", changes=dear).region == "europe-west4"


def test_the_api_overrules_the_catalogue():
    assert place("v6e-8").zones == ("asia-south1-a",)
    with pytest.raises(errors.NotOffered, match="any zone"):
        place("v4-8")


@pytest.mark.parametrize("failure", [errors.Unavailable, errors.PermissionDenied])
def test_a_zone_that_does_not_answer_is_not_taken_to_lack_the_size(failure):
    with pytest.raises(failure):
        place("v2-8", "us-central1-f", changes={"us-central1-f": failure})


def test_the_controller_goes_beside_the_slice_but_not_in_an_ai_zone():
    zones = ["us-south1-a", "us-south1-ai1b", "us-south1-c", "us-east1-b"]

    assert controller_zones(zones, "us-south1", ["us-south1-c"]) == ("us-south1-c", "us-south1-a")
    assert controller_zones(zones, "us-south1", ["us-south1-ai1b"])[0] == "us-south1-a"
    with pytest.raises(errors.BadInput, match="no region us-north9"):
        controller_zones(zones, "us-north9", [])
