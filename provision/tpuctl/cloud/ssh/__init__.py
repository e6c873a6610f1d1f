"""The two ways to authorize an SSH key: OS Login and instance metadata."""
