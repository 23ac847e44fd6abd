"""The event loop that admits, preempts and migrates requests."""
