"""Placement policies, one per module."""
