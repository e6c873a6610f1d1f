"""The Cloud TPU API, v2 and v2alpha1."""
