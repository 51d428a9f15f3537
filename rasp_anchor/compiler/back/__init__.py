"""The back end: from the graph to weights."""
