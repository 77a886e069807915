"""The solver for a basis of up to a few thousand functions, whose covariance is held in full."""
