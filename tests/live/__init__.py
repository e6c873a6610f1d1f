"""Checks, in a real project, the assumptions in docs/reference/assumptions.md."""
