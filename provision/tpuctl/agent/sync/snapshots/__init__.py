"""Writes, restores and prunes the snapshots of a run's folders."""
