"""Saved models. docs/saving.md defines the format."""
