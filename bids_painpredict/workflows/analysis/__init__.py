"""The steps of the group level."""
