"""Compute Engine instances, with or without a TPU."""
