"""Honest forests on arrays: binning, growing and variances."""
