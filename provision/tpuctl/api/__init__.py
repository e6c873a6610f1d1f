"""The public API, which the command line also uses. Import its names from `tpuctl`."""
