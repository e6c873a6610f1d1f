"""Joins tpuctl to its simulator, which otherwise share only the wire."""
