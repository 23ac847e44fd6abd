"""The Numba backend. No other package imports Numba."""
