"""The recipes of the two levels, and of applying a saved model."""
