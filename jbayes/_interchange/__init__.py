"""Data coming in and results going out, as plain arrays and names."""
