"""The names of statistics and metrics, and the distributions that they are computed from."""
