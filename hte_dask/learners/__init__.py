"""Named learners, their tuning, and the metalearners built on them."""
