"""The OS Login API, v1."""
