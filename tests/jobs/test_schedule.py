import pytest

from trainlib.errors import UsageError
from trainlib.flags import Options
from trainlib.training.schedule import Hyperparameters, plan

DEFAULTS = Hyperparameters(epochs=15, batch_size=128, learning_rate=1e-3)


def planned(devices, examples=60_000, **options):
    return plan(DEFAULTS, Options(**options), examples=examples, devices=devices, simulated=False)


@pytest.mark.parametrize(
    ("devices", "batch_size"),
    [(1, 128), (3, 126), (8, 256), (32, 1024), (192, 1920), (2048, 2048), (6144, 6144)],
)
def test_the_batch_grows_with_the_slice_only_so_far_and_always_divides(devices, batch_size):
    assert planned(devices, examples=10**6).batch_size == batch_size


def test_a_small_data_set_gets_a_small_batch_and_enough_steps_unless_the_length_is_given():
    def photos(**options):
        return plan(DEFAULTS, Options(**options), examples=500, devices=32, simulated=False)

    assert (photos().batch_size, photos().steps) == (128, 1000)
    assert photos(epochs=2).steps == 8


def test_the_learning_rate_follows_the_batch_unless_it_is_given():
    assert planned(16).learning_rate == pytest.approx(2e-3)
    assert planned(6144).learning_rate == planned(2048).learning_rate
    assert planned(16, learning_rate=0.5).learning_rate == 0.5


def test_epochs_become_enough_steps_to_see_every_example():
    assert planned(1, epochs=1).steps == 469
    assert planned(1).steps == 7032


@pytest.mark.parametrize("steps", [1, 2, 19, 21, 10_000])
def test_any_number_of_steps_leaves_time_to_decay_and_a_short_log(steps):
    schedule = planned(8, steps=steps)

    assert schedule.warmup_steps < schedule.steps == steps
    assert 1 <= steps / schedule.report_every <= 20


def test_the_rate_ramps_up_holds_and_decays():
    defaults = Hyperparameters(epochs=1, batch_size=128, learning_rate=1.0, hold=0.2)
    schedule = plan(defaults, Options(steps=100), examples=1, devices=1, simulated=False)

    rates = [schedule.rate(done) for done in range(100)]

    assert rates[:11] == pytest.approx([0.1 + 0.09 * done for done in range(11)])
    assert set(rates[10:31]) == {1.0}
    assert rates[30:] == sorted(set(rates[30:]), reverse=True)
    assert 0 < rates[-1] < 0.001


def test_a_batch_that_does_not_divide_is_refused_with_one_that_does():
    with pytest.raises(UsageError, match=r"over 32 devices\. Try 128\."):
        planned(32, batch_size=100)
