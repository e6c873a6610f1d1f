"""Failures that a job explains in a sentence or two, where a traceback would not help."""


class JobError(Exception):
    exit_code = 1


class UsageError(JobError):
    exit_code = 2
