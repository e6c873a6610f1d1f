"""`down`: delete the machines, then decide about the bucket."""
