"""Tells whether users' processes are at work, for the idle limit and the detection of hangs."""
