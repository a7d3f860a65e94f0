"""What the functions and layers of a real model do to complex values."""
