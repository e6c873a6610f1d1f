"""Manages a cluster between commands: recovery, limits and notifications."""
