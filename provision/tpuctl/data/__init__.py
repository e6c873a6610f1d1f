"""Turns data sets into TFRecord shards with a manifest, on the laptop and without TensorFlow."""
