"""How a run's files are stored: manifests, listings, and the reading of both."""
