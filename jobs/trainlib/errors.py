"""Errors that a job prints as a short message, without a traceback."""


class JobError(Exception):
    exit_code = 1


class UsageError(JobError):
    exit_code = 2
