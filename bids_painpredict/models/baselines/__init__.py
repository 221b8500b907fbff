"""What predicts with no brain data, and what the brain adds to that."""
