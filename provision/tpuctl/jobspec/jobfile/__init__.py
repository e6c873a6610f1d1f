"""Reading and checking job.yaml."""
