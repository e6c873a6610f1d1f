"""The Cloud Storage JSON API, v1."""
