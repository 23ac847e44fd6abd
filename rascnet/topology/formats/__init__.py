"""Readers and writers of topology files."""
