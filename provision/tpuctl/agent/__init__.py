"""Runs on every host and on the controller. Standard library and `protocol` only; Python 3.10."""
