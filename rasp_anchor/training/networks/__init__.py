"""The networks that are trained, as Haiku modules. The transformer computes what a `Model` does."""
