"""Runs the real agent and controller inside the test process, on a virtual clock."""
