"""Runs one `setup` or `run` command: its shell, processes, signals and exit code."""
