"""The parts of the generative jobs that need no training framework."""

import io
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support import bundled
from trainlib.data.manifest import Kind, Manifest, Split
from trainlib.errors import JobError

sys.path.extend(str(bundled.JOBS / job) for job in ("shakespeare", "dcgan"))

import gan_images
from bigram import Bigram
from characters import LENGTH, PADDING, Vocabulary, evaluation_batches, random_sequences

ABC = Vocabulary("abc")


def images(*shape):
    return Manifest("things", shape, (), Split(()), Split(()))


@pytest.mark.parametrize("job", ["shakespeare", "dcgan"])
def test_help_needs_only_the_standard_library(job, tmp_path):
    command = [sys.executable, "-S", bundled.JOBS / job / f"train_{job}.py", "--help"]

    shown = subprocess.check_output(command, env=bundled.environment(tmp_path), text=True)

    assert "--width N" in shown


class TestText:
    def test_any_characters_survive_numbering(self):
        text = "naïve 王\n🎭"
        vocabulary = Vocabulary(set(text))

        assert vocabulary.decode(vocabulary.encode(text)) == text

    @pytest.mark.parametrize("unknown", ["A", "z", "\udc80"])
    def test_a_character_outside_the_vocabulary_is_named(self, unknown):
        with pytest.raises(JobError) as raised:
            ABC.encode(f"ab{unknown}")

        assert repr(unknown) in str(raised.value)

    @pytest.mark.parametrize("length", [1, 100, 101, 77_777])
    @pytest.mark.parametrize(("processes", "local_devices"), [(1, 1), (2, 4), (5, 3)])
    def test_each_held_out_character_is_scored_once(self, length, processes, local_devices):
        text = np.arange(length, dtype=np.int32)

        hosts = [
            evaluation_batches(
                text, process=process, processes=processes, local_devices=local_devices
            )
            for process in range(processes)
        ]

        targets = np.array([[batch.targets for batch in host] for host in hosts])
        inputs = np.array([[batch.inputs for batch in host] for host in hosts])
        real = targets != PADDING
        assert targets.shape[2] % local_devices == 0
        assert np.array_equal(np.sort(targets[real]), text)
        assert np.array_equal(inputs[real], (targets[real] - 1) % length)

    def test_excerpts_reach_both_ends_of_a_passage(self):
        batch = random_sequences([np.arange(1010, dtype=np.int32)] * 500, np.random.default_rng(0))

        assert np.array_equal(batch.targets, batch.inputs + 1)
        assert set(batch.targets.flat) == set(range(1, 1010))

    def test_a_short_passage_is_padded(self):
        batch = random_sequences([ABC.encode("abc")], np.random.default_rng(0))

        assert batch.targets.tolist() == [[1, 2] + [PADDING] * (LENGTH - 2)]


class TestBigram:
    def test_it_matches_a_sum_done_by_hand(self):
        model = Bigram([ABC.encode("abab")], len(ABC))

        b_after_a, a_after_b = (2 + 3 / 7) / 3, (1 + 3 / 7) / 2
        assert model.loss(ABC.encode("ab")) == pytest.approx(-math.log(b_after_a * a_after_b) / 2)

    @pytest.mark.parametrize("first", range(3))
    def test_any_character_can_follow_even_one_never_seen(self, first):
        model = Bigram([ABC.encode("abba"), ABC.encode("aa")], len(ABC))

        chances = [model.probability(first, second) for second in range(3)]

        assert min(chances) > 0
        assert sum(chances) == pytest.approx(1)


class TestPictures:
    @pytest.mark.parametrize(
        ("stored", "size", "drawn"),
        [
            ((28, 20, 1), None, (28, 20, 1)),
            ((32, 32, 3), None, (32, 32, 3)),
            ((96, 128, 3), None, (32, 32, 3)),
            ((28, 28, 1), 16, (16, 16, 1)),
        ],
    )
    def test_small_images_stay_and_others_are_scaled(self, stored, size, drawn):
        data = images(*stored)

        pixels = gan_images.decode(
            b"\7" * math.prod(stored), data, gan_images.shape_for(data, size)
        )

        assert np.array_equal(pixels, np.full(drawn, 7))

    def test_an_encoded_grey_image_becomes_a_colour_square(self):
        data, png = replace(images(), kind=Kind.ENCODED), io.BytesIO()
        Image.new("L", (50, 90), 7).save(png, "png")

        pixels = gan_images.decode(png.getvalue(), data, gan_images.shape_for(data, None))

        assert np.array_equal(pixels, np.full((32, 32, 3), 7))

    def test_images_that_are_neither_grey_nor_colour_are_refused(self):
        with pytest.raises(JobError, match="have 5 channels"):
            gan_images.shape_for(images(8, 8, 5), None)

    @pytest.mark.parametrize("channels", [1, 3])
    def test_a_grid_runs_in_rows(self, channels):
        four = np.arange(4, dtype=np.uint8).repeat(3 * 5 * channels).reshape(4, 3, 5, channels)

        grid = np.asarray(Image.open(io.BytesIO(gan_images.grid(four))).convert("L"))

        assert grid.shape == (8, 12)
        assert grid[::7, ::11].tolist() == [[0, 1], [2, 3]]
