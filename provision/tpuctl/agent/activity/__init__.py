"""Measures the activity of users' processes, for the idle limit and for detecting hangs."""
