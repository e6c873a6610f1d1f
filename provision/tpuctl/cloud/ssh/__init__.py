"""What SSH needs from Google: addresses, host keys, OS Login and metadata keys."""
