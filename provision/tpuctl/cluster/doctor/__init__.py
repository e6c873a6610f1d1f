"""Whether a project is ready for a cluster: the checks of `doctor` and `up`, and `--fix`."""
