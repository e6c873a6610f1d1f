"""Secret Manager, v1: global secrets and their versions."""
