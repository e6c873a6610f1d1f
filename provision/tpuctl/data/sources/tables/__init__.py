"""Reads tables (CSV, TSV, JSON), and converts those that have an image in each row."""
