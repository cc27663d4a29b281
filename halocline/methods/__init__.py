"""Training methods, each a named list of components."""
