"""Where `refuse_training_folder` used to be."""

from bids_painpredict.workflows.known_people import refuse_training_folder

__all__ = ["refuse_training_folder"]
