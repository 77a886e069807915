"""Each module has `predict(X, y, new, **setting)`, which gives a distribution, and `VERSION`."""
