"""Choosing a job's files and packing them into one archive."""
