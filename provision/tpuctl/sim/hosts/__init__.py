"""Runs the simulator's machines as real processes. See docs/contributing/simulator.md."""
