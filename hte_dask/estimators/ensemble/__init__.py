"""The repeated-split ensemble: its options, one repetition's steps, and the fit."""
