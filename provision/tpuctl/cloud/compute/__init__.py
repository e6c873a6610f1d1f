"""The Compute Engine API: instances, instance groups and networks."""
