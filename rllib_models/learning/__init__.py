"""Learning from rollouts, in plain torch and NumPy."""
