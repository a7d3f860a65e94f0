"""A converted model as it runs: its modules, their boundary, and compiling."""
