"""TPU sizes, topologies, runtimes and prices."""
