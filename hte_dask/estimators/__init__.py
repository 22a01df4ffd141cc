"""The five estimators. Each checks its input, hands tasks to the engine and returns a result."""
