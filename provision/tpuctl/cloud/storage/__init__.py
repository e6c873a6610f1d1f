"""The Cloud Storage API: buckets and objects."""
