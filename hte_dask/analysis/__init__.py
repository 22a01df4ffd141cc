"""Analyses of a fit, computed per repetition and merged."""
