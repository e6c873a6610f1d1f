"""Checks, before a TPU bills, that a job's buckets exist, are in its region and are accessible."""
