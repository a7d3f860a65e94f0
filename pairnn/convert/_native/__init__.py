"""Between models on complex dtypes and models on pairs."""
