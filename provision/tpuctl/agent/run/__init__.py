"""Runs attempts of jobs on this host."""
