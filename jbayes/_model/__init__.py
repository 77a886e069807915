"""Terms with their priors, and the interfaces that solvers implement."""
