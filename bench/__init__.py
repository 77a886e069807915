"""Benchmarks of jbayes beside its peers. Run `python -m bench --help`."""
