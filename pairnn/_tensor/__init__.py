"""The functions of the top-level namespace, by family."""
