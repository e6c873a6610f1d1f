"""Machines played by real processes. docs/simulator-hosts.md is the reference."""
