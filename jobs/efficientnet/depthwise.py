"""Depthwise convolution of small maps as matrix products, which a CPU differentiates faster."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from keras import layers
from numpy.typing import NDArray

# The matrices grow with the fourth power of the side.
_MAX_SIDE = 17


def use_matmul_on_cpu(model: Any) -> None:
    if jax.default_backend() != "cpu":
        return
    for layer in model.layers:
        if hasattr(layer, "layers"):
            use_matmul_on_cpu(layer)
        elif isinstance(layer, layers.DepthwiseConv2D):
            _, height, width, _ = layer.input.shape
            if max(height, width) <= _MAX_SIDE:
                layer.call = partial(_convolve, layer)


def _convolve(layer: Any, x: Any) -> Any:
    """For EfficientNet's layers: no bias, and "same" padding only where the stride is 1."""
    count, height, width, channels = x.shape
    rows, columns = _taps(layer, height), _taps(layer, width)
    taps = np.kron(rows, columns).astype(x.dtype)
    kernel = jnp.asarray(layer.kernel.value, x.dtype).reshape(-1, channels)
    matrices = jnp.einsum("tc,toi->coi", kernel, taps)
    y = jnp.einsum("nic,coi->noc", x.reshape(count, -1, channels), matrices)
    return y.reshape(count, rows.shape[1], columns.shape[1], channels)


def _taps(layer: Any, side: int) -> NDArray[np.bool_]:
    """Along one axis: whether each tap of the kernel, for each output, lies on each input."""
    size, stride = layer.kernel_size[0], layer.strides[0]
    margin = size // 2 if layer.padding == "same" else 0
    starts = np.arange(-margin, side + margin - size + 1, stride)
    places = np.add.outer(np.arange(size), starts)
    return np.asarray(places[..., None] == np.arange(side))
