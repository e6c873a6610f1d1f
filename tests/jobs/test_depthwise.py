"""EfficientNet trains on CPU with our own depthwise convolution, and is saved with Keras's."""

import subprocess
import sys

import pytest

from support import bundled

pytestmark = pytest.mark.slow

COMPARE = """
import jax, keras, numpy as np
from depthwise import use_matmul_on_cpu

random = np.random.default_rng(0)
images = random.normal(size=(2, 13, 11, 3)).astype("float32")
forms = [(3, 1, "same"), (5, 2, "valid"), (3, 2, "valid"), (5, 1, "same")]
layers = [
    keras.layers.DepthwiseConv2D(*form, use_bias=False, depthwise_initializer="zeros")
    for form in forms
]
model = keras.Sequential([keras.Input(images.shape[1:]), *layers])
model.set_weights([random.normal(size=weight.shape) for weight in model.weights])
theirs = jax.jit(lambda x: model(x))(images)
use_matmul_on_cpu(model)
assert "conv_general" not in str(jax.make_jaxpr(lambda x: model(x))(images))
np.testing.assert_allclose(jax.jit(lambda x: model(x))(images), theirs, rtol=1e-4, atol=1e-3)
"""


def test_both_give_the_same_result(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", COMPARE],
        cwd=bundled.JOBS / "efficientnet",
        env=bundled.environment(tmp_path, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu"),
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
