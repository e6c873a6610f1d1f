"""The simulated project, and the one whose network it may share."""

PROJECT = "sim-project"
PROJECT_NUMBER = "123456789012"
HOST_PROJECT = "sim-host-project"
