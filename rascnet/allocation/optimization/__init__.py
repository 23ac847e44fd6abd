"""Exact and heuristic solvers for batch placement."""
