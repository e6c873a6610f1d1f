"""The Cloud TPU API, v2."""
