"""Tools for developing tpuctl."""
