"""`up`: plan a cluster, choose its zone, and create it."""
