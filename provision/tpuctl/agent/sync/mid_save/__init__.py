"""Tells, from the pattern of a job's writes, that it is in the middle of saving.

These are guesses, and only choose which snapshot is restored. They never mix files from two.
"""
