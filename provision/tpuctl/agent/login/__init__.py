"""Serves the people who log in to a machine."""
