"""The loop that makes the cloud match the cluster record."""
