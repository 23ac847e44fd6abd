"""Validate a task graph, and convert it to the arrays that the executor reads."""
