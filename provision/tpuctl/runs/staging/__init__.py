"""Gets a job's data into the bucket."""
