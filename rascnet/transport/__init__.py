"""Transport schemes, one per module, and their shared loss recovery."""
