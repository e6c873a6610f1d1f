"""Recognizing credentials, and passing secrets to the hosts."""
