"""Predict pain ratings from fMRI, with held-out validation."""

from bids_painpredict import public_names

__version__ = "0.3.1"
__all__ = sorted(public_names.HOMES)
__getattr__ = public_names.load_public_name
