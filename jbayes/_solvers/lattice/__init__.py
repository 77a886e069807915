"""The posterior under a `Lattice` and a few dense terms, whose precision is sparse."""
