"""A quick runtime for the sparse weights of compiled models."""
