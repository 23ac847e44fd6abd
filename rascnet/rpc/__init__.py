"""Clients and servers inside the packet engine."""
