"""Checks that run while the event loop is paused."""
