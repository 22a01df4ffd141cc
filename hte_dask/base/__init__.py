"""Errors, seeds, options, limits and text: what every layer may use."""
