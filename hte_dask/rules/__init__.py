"""Causal Rule Ensemble."""
