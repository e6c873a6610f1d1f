"""Scripts that a host runs by path. Each stands alone, on the standard library."""
