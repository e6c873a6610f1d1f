"""Finding the user's credentials, impersonating an account, and caching access tokens."""
