"""A run's secrets, in Secret Manager."""
