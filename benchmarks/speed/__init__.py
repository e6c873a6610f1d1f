"""tpuctl beside gcloud and plain TensorFlow. `python -m benchmarks.speed --help` tells how."""
