"""Planning a cluster, bringing it up, watching it and taking it down."""
