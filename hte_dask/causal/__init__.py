"""The route that every estimator takes: assignment, nuisances, scores and their diagnostics."""
