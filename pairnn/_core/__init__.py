"""What every operation shares: argument checks, logical dims, layout and the choice of path."""
