"""Connects tpuctl to its simulator. Otherwise the two share only Google's HTTP APIs."""
