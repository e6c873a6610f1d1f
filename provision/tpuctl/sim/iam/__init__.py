"""IAM: tokens, roles, policies and service accounts."""
