"""Checks for results that should be distrusted. Each warning has its evidence and a remedy."""
