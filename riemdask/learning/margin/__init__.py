"""The large-margin problem on an in-memory sample: its pairs, its loss and its solver."""
