"""Held-out scores of `jb.fit(X, y)` and its peers on real data. See docs/quality.md."""
