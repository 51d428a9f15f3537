"""The front end: from tracr's S-ops to the graph."""
