"""The experiments that `reproduce` runs. Each is a module that defines `STUDY`, and the others serve them."""
