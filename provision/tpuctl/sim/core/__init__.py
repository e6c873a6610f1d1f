"""Shared by all the simulated APIs: state and time, calls, errors, paging and quotas."""
