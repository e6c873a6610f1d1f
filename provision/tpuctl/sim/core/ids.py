"""The IDs of the simulated project, and of its Shared VPC host project."""

PROJECT = "sim-project"
PROJECT_NUMBER = "123456789012"
HOST_PROJECT = "sim-host-project"
