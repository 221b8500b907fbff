"""Fitting on far more features than samples, through the samples' inner products alone."""
