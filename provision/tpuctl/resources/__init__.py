"""What a cluster is made of. A resource is observed, created and deleted, and never waits."""
