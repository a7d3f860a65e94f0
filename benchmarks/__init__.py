"""pairnn timed beside native complex tensors and the other complex libraries."""
