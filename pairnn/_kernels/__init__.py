"""Every way to compute an operation that is faster than its formula, and the choice among them."""
