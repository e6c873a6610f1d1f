"""The background simulator that `--sim` and `tpuctl sim` use."""
