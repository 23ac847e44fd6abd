"""Task graphs of compute and communication operations, and their executor."""
