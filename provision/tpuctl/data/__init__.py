"""Converts datasets to TFRecord shards with a manifest, locally and without TensorFlow."""
