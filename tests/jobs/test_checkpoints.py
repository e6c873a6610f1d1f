import numpy as np
import pytest

from trainlib.errors import JobError
from trainlib.training import checkpoints
from trainlib.training.history import History, Metrics


def checkpoint(step):
    # More than ten arrays, so that an order by name would be wrong.
    arrays = [np.full((2, n), step + n, np.float32) for n in range(12)] + [np.array(7, np.uint32)]
    history = History([Metrics(step, 0.5, 0.25, 64)], [Metrics(step, 0.4, 0.75, 1000)], [3])
    return checkpoints.Checkpoint(step, arrays, history)


def test_a_checkpoint_comes_back_as_it_was_saved(tmp_path):
    saved = checkpoint(9)
    checkpoints.save(tmp_path, saved)

    loaded = checkpoints.load_latest(tmp_path, pytest.fail)

    assert (loaded.step, loaded.history) == (9, saved.history)
    for got, expected in zip(loaded.arrays, saved.arrays, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_only_the_last_two_are_kept(tmp_path):
    (tmp_path / "step-000000005.npz.tmp").write_bytes(b"left by a kill")
    for step in (9, 10, 100):
        checkpoints.save(tmp_path, checkpoint(step))

    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["step-000000010.npz", "step-000000100.npz"]


def test_a_half_written_checkpoint_is_never_loaded(tmp_path):
    (tmp_path / "step-000000005.npz.tmp").write_bytes(b"left by a kill")

    assert checkpoints.load_latest(tmp_path, pytest.fail) is None


@pytest.mark.parametrize("kept_bytes", [0, 2, 500])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, kept_bytes):
    for step in (1, 2):
        checkpoints.save(tmp_path, checkpoint(step))
    newest = tmp_path / "step-000000002.npz"
    newest.write_bytes(newest.read_bytes()[:kept_bytes])
    warnings = []

    assert checkpoints.load_latest(tmp_path, warnings.append).step == 1
    assert newest.name in warnings[0]


def test_a_host_whose_weights_differ_by_one_bit_fails_the_job():
    weights = [np.ones((3, 3), np.float32)]
    drifted = [weights[0].copy()]
    drifted[0][2, 2] = np.nextafter(np.float32(1), np.float32(2))

    with pytest.raises(JobError, match="worker 2 differs from worker 0"):
        checkpoints.require_equal(
            [checkpoints.digest(each) for each in (weights, weights, drifted)]
        )
