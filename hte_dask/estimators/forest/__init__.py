"""The forests as estimators: `CausalForest`, `RegressionForest` and `causal_forest`."""
