"""Identity-Aware Proxy's TCP forwarding, as gcloud speaks it."""
