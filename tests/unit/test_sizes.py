import random

import pytest

from tpuctl.catalog.prices import offers, tpu_price
from tpuctl.catalog.sizes import SIZES, region_of, size_named
from tpuctl.errors import BadInput

BASE = "tpu-ubuntu2204-base"


@pytest.mark.parametrize(
    ("name", "chips", "hosts", "runtime", "region", "hourly"),
    [
        ("v2-8", 4, 1, BASE, "europe-west4", 4.95),
        ("v2-32", 16, 4, BASE, "us-central1", 24),
        ("v3-8", 4, 1, BASE, "europe-west4", 8.8),
        ("v3-2048", 1024, 256, BASE, "europe-west4", 2048),
        ("v4-16", 8, 2, BASE, "us-central2", 25.76),
        ("v5litepod-1", 1, 1, "v2-alpha-tpuv5-lite", "us-south1", 1.416),
        ("v5litepod-8", 8, 1, "v2-alpha-tpuv5-lite", "us-west4", 9.6),
        ("v5litepod-16", 16, 4, "v2-alpha-tpuv5-lite", "europe-west4", 24.96),
        ("v5p-12288", 6144, 1536, "v2-alpha-tpuv5", "us-east5", 25804.8),
        ("v6e-8", 8, 1, "v2-alpha-tpuv6e", "asia-northeast1", 25.92),
        ("v6e-16", 16, 4, "v2-alpha-tpuv6e", "us-east1", 43.2),
        ("tpu7x-16", 8, 2, "ubuntu-accel-2404-amd64-tpu-tpu7x", "us-central1", 96),
    ],
)
def test_sizes_match_googles_tables(name, chips, hosts, runtime, region, hourly):
    size = size_named(name)

    assert (size.name, size.chips, size.hosts, size.runtime) == (name, chips, hosts, runtime)
    assert (tpu_price(size, region).hourly, tpu_price(size, region).note) == (hourly, "")


def test_pods_and_single_hosts_have_their_own_zones():
    assert size_named("v2-32").zones == ("us-central1-a", "europe-west4-a")
    assert "us-central1-a" not in size_named("v2-8").zones
    assert size_named("v3-32").zones == ("europe-west4-a",)


def test_only_tpu7x_comes_from_compute_engine():
    assert {size.generation for size in SIZES if size.api == "compute"} == {"tpu7x"}


def test_no_price_is_zero_and_every_guess_is_labelled():
    for size in SIZES:
        for region in map(region_of, size.zones):
            spot = tpu_price(size, region, spot=True)
            assert 0 < spot.hourly <= tpu_price(size, region).hourly
            assert spot.note
        unlisted = tpu_price(size, "mars-north1")
        assert unlisted.hourly > 0 and "estimate" in unlisted.note


def test_every_size_is_found_by_its_own_name():
    assert tuple(size_named(size.name) for size in SIZES) == SIZES


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("v5e-8", "v5litepod-8"),
        ("TPU-V2-8", "v2-8"),
        (" v6e_16\r", "v6e-16"),
        ("TPU v4 32", "v4-32"),
        ("trillium-4", "v6e-4"),
        ("v7x-8", "tpu7x-8"),
        ("v7-8", "tpu7x-8"),
    ],
)
def test_other_spellings_are_understood(text, name):
    assert size_named(text).name == name


@pytest.mark.parametrize(
    ("typo", "nearest"),
    [("v2-33", "v2-32"), ("v2-16", "v2-8"), ("v5litpod-8", "v5litepod-8"), ("v6-8", "v6e-8")],
)
def test_a_typo_gets_the_nearest_name_first(typo, nearest):
    with pytest.raises(BadInput, match=f"The nearest are {nearest},"):
        size_named(typo)


def test_a_generation_alone_is_never_taken_for_a_size():
    with pytest.raises(BadInput, match="v6e-8"):
        size_named("v6e")


def test_any_text_gives_the_size_with_that_number_or_a_message():
    rng = random.Random(0)
    pieces = ["v", "v2", "5", "e", "p", "tpu", "7x", "-", "8", "32", " ", "\n", "\0", "²"]
    for text in ("".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(500)):
        try:
            number = size_named(text).name.rpartition("-")[2]
        except BadInput as error:
            assert error.cause
        else:
            assert text.strip().endswith(number)


def test_offers_are_narrowed_by_generation_or_name():
    assert len(offers()) == len(SIZES)
    assert {offer.generation for offer in offers("v5litepod")} == {"v5e"}
    assert [(offer.name, offer.hourly_price) for offer in offers("v6e-4")] == [("v6e-4", 10.8)]
