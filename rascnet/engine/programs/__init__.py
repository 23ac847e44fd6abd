"""Packet programs: the header fields, switch hooks and state that a scheme declares."""
