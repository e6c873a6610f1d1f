"""A simulated Google Cloud project. Start at `simulator.py`."""
