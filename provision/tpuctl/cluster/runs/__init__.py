"""A run on its cluster: prepare the job, plan, submit, then follow it."""
