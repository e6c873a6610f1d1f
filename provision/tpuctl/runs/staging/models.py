"""Tells a saved model or tokenizer from a dataset, so that it is uploaded unconverted."""

import re
from collections.abc import Collection

_MODEL_FILE = re.compile(
    r"\.(safetensors|pt|pth|ckpt|gguf|msgpack|flax|onnx|keras|h5|tflite|nemo|distcp|tiktoken)$"
    r"|\.data-\d{5}-of-\d{5}$|(^|/)(\w+_model[-\w.]*\.bin|saved_model\.pb|checkpoint_\d+"
    r"|_(CHECKPOINT_)?METADATA|\w*\.ocdbt|tokenizer(_config)?\.json|[\w.]+\.model|merges\.txt)$"
)
# These hold data as often as weights.
_ARRAYS = (".npz", ".npy", ".bin", ".pkl")
_CONFIGS = ("config.json", "params.json", "model_index.json")
_IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
# A model card has a few figures.
_MAX_FIGURES = 20


def is_model(names: Collection[str]) -> bool:
    """`names` are a folder's files. A checkpoint left among photos does not make them a model."""
    images = sum(name.lower().endswith(_IMAGES) for name in names)
    if images > max(_MAX_FIGURES, len(names) // 2):
        return False
    if any(map(_MODEL_FILE.search, names)):
        return True
    return any(each in names for each in _CONFIGS) and any(n.endswith(_ARRAYS) for n in names)
