"""Labels and bucket names keep to Google's rules."""

import random
import re

import pytest

from tpuctl.errors import BadInput
from tpuctl.protocol.bucket.store import Location
from tpuctl.resources import bucket, labels


def test_an_email_address_stays_readable():
    assert labels.as_value("Ada.L+tpu@Example.com") == "ada-l-tpu_example-com"


def test_any_text_becomes_a_valid_value():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices("aZ9@. _-éİ\udc80", k=rng.randrange(90)))
        assert re.fullmatch(r"[a-z0-9_-]{0,63}", labels.as_value(text))


@pytest.mark.parametrize("pair", [("a" * 70 + "1", "a" * 70 + "2"), ("张三", "李四")])
def test_two_people_do_not_become_one_owner(pair):
    assert labels.as_value(pair[0]) != labels.as_value(pair[1])


def test_a_machine_carries_the_clusters_id_and_a_bucket_does_not():
    assert labels.of_machine("bert", "me", "k3") == labels.of_bucket("bert", "me") | {
        labels.ID: "k3"
    }


@pytest.mark.parametrize("name", ["a" * 24, "google", "g00gle", "googoogle"])
def test_a_derived_bucket_name_is_valid(name):
    derived = bucket.own_location("google.com:lab", name, "northamerica-northeast1").bucket

    assert re.fullmatch(r"[a-z][-a-z0-9]{1,61}[a-z0-9]", derived)
    assert not re.search("g[o0]{2}g", derived)


def test_projects_and_names_get_their_own_buckets():
    places = [("p", "google"), ("q", "google"), ("p", "gle")]

    assert len({bucket.own_location(*place, "us-east5") for place in places}) == 3


@pytest.mark.parametrize(
    ("given", "prefix"),
    [("shelf", ""), (" gs://shelf/ ", ""), ("gs://shelf/./my team//a", "my team/a/")],
)
def test_a_users_bucket_is_used_under_a_prefix(given, prefix):
    location = bucket.users_location(given, "bert")

    assert location == Location("shelf", f"{prefix}tpuctl/bert/")
    assert not bucket.is_own(location)


@pytest.mark.parametrize("given", ["", "My-Shelf", "s3://shelf", "shelf/../a", "shelf/a\nb"])
def test_what_is_not_a_bucket_is_refused(given):
    with pytest.raises(BadInput, match="gs://my-bucket"):
        bucket.users_location(given, "bert")
