"""A run's files in the bucket: data and packages going up, logs and outputs coming down."""
