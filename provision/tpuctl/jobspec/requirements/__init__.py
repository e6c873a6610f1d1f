"""The Python version and the packages that a job needs, as read from its files."""
