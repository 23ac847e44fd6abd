"""Routing schemes, one per module."""
