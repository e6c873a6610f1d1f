"""TPU nodes."""
