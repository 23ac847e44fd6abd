"""Explain a run: the traffic on its busiest links, and the delays of its slowest flows."""
