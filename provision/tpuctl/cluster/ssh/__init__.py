"""What SSH needs from the cloud: addresses, host keys and authorized keys."""
