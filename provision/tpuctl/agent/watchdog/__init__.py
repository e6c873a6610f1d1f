"""Enforces the cluster's limits from the machine itself."""
