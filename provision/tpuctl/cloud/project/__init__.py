"""The APIs that set up a project: IAM, enabled services, billing and organization policy."""
