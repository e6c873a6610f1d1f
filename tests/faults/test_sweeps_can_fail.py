"""Takes out one safeguard at a time, and expects the sweep that passes with it to go red."""

import dataclasses

import pytest

from support.stage import UP_SMALL
from support.sweeps import invariants, saving
from support.sweeps.stories import STORIES, crash_sweep, down, name_taken, rerun, tear_down
from tpuctl.agent.sync.snapshots import restore, writer
from tpuctl.cluster.reconcile import decide
from tpuctl.resources.machines import ResourceClient

pytestmark = pytest.mark.slow


def test_without_the_owner_check(new_stage, monkeypatch):
    observe = ResourceClient.observe

    def trusting(resource):
        return (seen := observe(resource)) and dataclasses.replace(seen, ours=True)

    monkeypatch.setattr(ResourceClient, "observe", trusting)

    with pytest.raises(AssertionError, match="an unowned node was deleted"):
        crash_sweep(new_stage, STORIES["up"], after=True, then=name_taken)


def test_without_the_labels(new_stage, monkeypatch):
    monkeypatch.setattr("tpuctl.resources.labels.of_machine", lambda *_: {})

    with pytest.raises(AssertionError, match="no labels"):
        crash_sweep(new_stage, STORIES["up"], after=True, then=rerun)


def test_without_the_look_after_a_delete(new_stage, monkeypatch):
    gone = decide._is_gone

    def trusting(resource, observation, now):
        deleting = observation.seen and observation.seen.phase == "deleting"
        return deleting or observation.delete_accepted or gone(resource, observation, now)

    monkeypatch.setattr(decide, "_is_gone", trusting)

    with pytest.raises(AssertionError, match="leak"):
        crash_sweep(new_stage, STORIES["down"], after=False, then=down)


def test_without_the_wait_for_an_unanswered_create(new_stage, monkeypatch):
    monkeypatch.setattr(decide, "UNANSWERED_CREATE_SECONDS", 0)

    with new_stage() as stage, pytest.raises(AssertionError, match="came back"):
        stage.fault("late-commit", "nodes.create", delay=30)
        stage.kill_after("nodes.create", STORIES["up"].line)
        tear_down(stage, linger=40)


def test_without_the_files_going_before_their_manifest(new_stage, monkeypatch):
    upload = writer.SnapshotWriter.upload

    def hasty(self, names, pause):
        for name in self._captured.intersection(names):
            index = self.folders[name].index
            for row, _ in index.to_upload():
                index.put(row._replace(item=row.item._replace(source="files/yet-to-come")))
            self._unlisted.add(name)
            self.publish()
        return upload(self, names, pause)

    monkeypatch.setattr(writer.SnapshotWriter, "upload", hasty)

    with pytest.raises(AssertionError, match=r"did not finish|lost work"):
        saving.sweep(new_stage, UP_SMALL, saving.preempted_after)


def test_without_the_restore(new_stage, monkeypatch):
    monkeypatch.setattr(restore.Restore, "into", lambda *_: None)

    with pytest.raises(AssertionError, match="lost work"):
        saving.sweep(new_stage, UP_SMALL, saving.preempted_after)


@pytest.mark.parametrize(
    ("path", "unchecked"), [("/orders/", "attempt"), ("/outputs/", "result"), ("/weights", "save")]
)
def test_with_a_bucket_path_that_the_invariants_do_not_know(new_stage, path, unchecked):
    story = STORIES["run"]
    with new_stage() as stage:
        story.prepare(stage)
        story.play(stage)
        changes = stage.changes
        stage.changes = lambda call: [
            dataclasses.replace(change, resource=change.resource.replace(path, "/moved/"))
            for change in changes(call)
        ]

        with pytest.raises(AssertionError, match=f"no {unchecked} was checked"):
            story.assert_done(stage)


def test_with_a_result_that_was_deleted_before_it_was_fetched(new_stage):
    with new_stage() as stage:
        stage.ok(UP_SMALL)
        stage.ok("run -d -- train")
        stage.finish()
        stage.ok("down --purge -y")

        with pytest.raises(AssertionError, match="lost data"):
            invariants.assert_results_survive(stage)
