"""Load saved runs and studies for plotting."""
