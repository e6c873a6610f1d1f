"""Managed instance groups that form a TPU slice, with their templates and policies."""
