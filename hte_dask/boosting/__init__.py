"""The boosted learner: a few sharp terms, many weak slopes, and small trees for the rest."""
