"""Detects, from the pattern of a job's writes, that it is in the middle of saving a checkpoint.

These heuristics only choose which snapshot is restored. They never mix files from two snapshots.
"""
