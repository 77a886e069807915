"""The default model: fit, check the basis against what was learned, enlarge it, and fit again."""
