import numpy as np
import pytest

from trainlib.classifier import augment
from trainlib.data.manifest import Kind, Manifest, Split


@pytest.mark.parametrize(
    ("name", "classes", "kind", "suited"),
    [
        ("mnist-v1", "0 1 2", Kind.RAW, "shift"),
        ("scans", "A B C", Kind.ENCODED, "shift"),
        ("numbers", "zero one two", Kind.ENCODED, "shift"),
        ("signs", "stop turn_left", Kind.ENCODED, "shift"),
        ("fashion-mnist-v1", "0 1 2", Kind.RAW, "flip"),
        ("pets", "猫 犬", Kind.ENCODED, "crop"),
        ("pets", "cat dog", Kind.RAW, "flip"),
        ("pets", "cat dog", Kind.ENCODED, "crop"),
        ("imagenet-layout", "1 2 3", Kind.ENCODED, "crop"),
    ],
)
def test_only_what_keeps_its_meaning_in_a_mirror_is_flipped(name, classes, kind, suited):
    data = Manifest(name, (), tuple(classes.split()), Split(()), Split(()), kind)

    assert augment.default_for(data) == suited


@pytest.mark.parametrize(
    ("how", "columns"),
    [("none", {5}), ("shift", {3, 4, 5, 6, 7}), ("flip", {3, 4, 5, 6, 7, 20, 21, 22, 23, 24})],
)
def test_a_dot_moves_only_as_far_as_was_asked(how, columns):
    dots = np.zeros((200, 28, 28, 1), np.uint8)
    dots[:, 10, 5] = 255

    changed = augment.apply(dots, how, np.random.default_rng(0))

    assert changed.sum() == dots.sum()
    assert set(changed.nonzero()[2].tolist()) == columns
