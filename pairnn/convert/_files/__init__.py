"""The files that hold converted models."""
