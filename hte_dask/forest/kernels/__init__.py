"""The Numba code of the forests. It sees only arrays and numbers, which its callers have checked."""
