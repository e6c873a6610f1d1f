"""A run's records, and the rules for starting, ending and retrying its attempts."""
