"""Reading TFRecord datasets: the manifest, the bucket, and each host's share of the records."""
