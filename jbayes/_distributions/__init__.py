"""The distributions that results are returned as."""
