"""Mirrors `~/work` and the rest of each home directory to the bucket, under plain object names."""
