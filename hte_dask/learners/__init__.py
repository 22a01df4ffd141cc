"""One registry of learners, their tuning, cross-fitting and stacking."""
