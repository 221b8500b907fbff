"""The steps of the participant level."""
