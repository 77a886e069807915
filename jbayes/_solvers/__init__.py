"""Ways to integrate the weights out of a Gaussian model. None knows the family of y."""
