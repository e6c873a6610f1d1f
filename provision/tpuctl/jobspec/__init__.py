"""Turns a job file, a script, a notebook or a command into a job."""
