"""Structural metrics of a fabric."""
