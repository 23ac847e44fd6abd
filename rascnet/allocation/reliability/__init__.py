"""Simulation of hardware failures and repairs."""
