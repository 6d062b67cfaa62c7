"""A run from end to end: configuration, cluster, stages and report."""
