"""Readers for each kind of source. They need NumPy and Pillow, so import them late."""
