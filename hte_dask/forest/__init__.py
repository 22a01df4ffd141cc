"""Honest regression and causal forests."""
