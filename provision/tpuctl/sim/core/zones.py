"""The regions and zones that the simulated project can see."""

_SUFFIXES = {
    "asia-east1": "a b c",
    "asia-northeast1": "a b c",
    "asia-southeast1": "a b c",
    "europe-west1": "b c d",
    "europe-west2": "a b c",
    "europe-west4": "a b c",
    "southamerica-west1": "a b c",
    "us-central1": "a ai1a b c f",
    "us-central2": "b",
    "us-east1": "b c d",
    "us-east5": "a b c",
    "us-south1": "a ai1b b c",
    "us-west1": "a b c",
    "us-west4": "a b c",
}

REGIONS = frozenset(_SUFFIXES)
ZONES = tuple(f"{region}-{end}" for region, ends in _SUFFIXES.items() for end in ends.split())


V5P_ZONES = ("us-central1-a", "us-east5-a", "europe-west4-b")
V6E_ZONES = (
    *("us-central1-b", "us-east1-d", "us-east5-a", "us-east5-b", "us-south1-ai1b"),
    *("europe-west4-a", "asia-northeast1-b", "southamerica-west1-a"),
)


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def zone_of(resource: str) -> str:
    """The zone in `projects/P/zones/Z/...` or `projects/P/locations/Z/...`."""
    return resource.split("/")[3]


def is_ai_zone(zone: str) -> bool:
    return zone.rpartition("-")[2].startswith("ai")
