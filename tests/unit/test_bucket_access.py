"""The policies that the simulator cannot hold: conditions, groups and other projects' buckets."""

from types import SimpleNamespace

import pytest

from tpuctl.cloud.models import BucketInfo
from tpuctl.cloud.project.policies import Grant
from tpuctl.cloud.project.resource_manager import ProjectInfo
from tpuctl.cluster.buckets.check import LocatedBucket, check
from tpuctl.errors import SetupError
from tpuctl.jobspec.buckets.uses import READ, WRITE, BucketUse

ACCOUNT = "hosts@lab.iam.gserviceaccount.com"
HOSTS, VIEWER = f"serviceAccount:{ACCOUNT}", "roles/storage.objectViewer"


def checked(on_bucket=(), on_project=(), *, may_grant=True, project="1", needs=READ, source="job"):
    storage = SimpleNamespace(grants=lambda _: tuple(on_bucket), permits=lambda *_: may_grant)
    manager = SimpleNamespace(
        grants=lambda: tuple(on_project), get=lambda: ProjectInfo("1", "ACTIVE", "")
    )
    cloud = SimpleNamespace(
        project="lab", storage=storage, best_effort=SimpleNamespace(project=manager)
    )
    info = BucketInfo("data", "us-east5", {}, 0.0, ("us-east5",), project)
    located = [LocatedBucket(BucketUse("data", "the job's data", source, needs), info)]
    return check(SimpleNamespace(cloud=cloud), located, ACCOUNT, "us-east5", allow_egress=False)


def test_a_public_bucket_needs_no_grant_to_be_read():
    assert checked([Grant("allUsers", VIEWER)]).grants == ()


def test_a_role_on_our_project_says_nothing_of_another_projects_bucket():
    admin = [Grant(HOSTS, "roles/storage.admin")]

    assert checked(on_project=admin).grants == ()
    assert [grant.roles for grant in checked(on_project=admin, project="2").grants] == [(VIEWER,)]


def test_a_conditional_role_is_never_widened():
    result = checked([Grant(HOSTS, VIEWER, conditional=True)])

    assert result.grants == () and "unless its conditional role applies" in result.warnings[0]


def test_who_may_not_grant_is_stopped_with_the_command_for_the_owner():
    with pytest.raises(SetupError) as refusal:
        checked(may_grant=False)

    assert f"gs://data --member {HOSTS} --role {VIEWER}" in refusal.value.remedy


@pytest.mark.parametrize(
    "doubt",
    [
        {"on_bucket": [Grant("group:lab@example.com", VIEWER)]},
        {"on_bucket": [Grant(HOSTS, VIEWER)], "needs": READ | WRITE},
        {"source": "code"},
    ],
    ids=["group", "writing", "code"],
)
def test_a_lack_that_may_not_matter_does_not_stop_them(doubt):
    (warning,) = checked(may_grant=False, **doubt).warnings

    assert "its owner has to run: gcloud storage buckets add-iam-policy-binding" in warning
