"""Commands over many runs: `d2d evaluate`, `d2d sweep`, and `d2d reproduce` for the experiments of Ye et al."""
