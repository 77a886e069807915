"""Sparse positive definite matrices whose unknowns lie on meshes."""
