"""Saves files to the bucket, and restores them."""
