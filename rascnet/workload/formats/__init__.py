"""Readers of flow files and size distributions."""
