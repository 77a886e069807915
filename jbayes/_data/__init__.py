"""Training rows and grids, checked."""
