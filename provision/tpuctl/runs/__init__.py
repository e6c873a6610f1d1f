"""Jobs and their runs, seen from the laptop: job files, bundles, logs and outputs."""
