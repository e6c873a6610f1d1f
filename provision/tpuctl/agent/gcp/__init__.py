"""The agent's standard-library client for Google's APIs."""
